"""The HTTP executor."""
