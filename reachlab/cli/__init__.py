"""The `reachlab` command."""
