"""Tool executors, with one subpackage for each executor kind."""
