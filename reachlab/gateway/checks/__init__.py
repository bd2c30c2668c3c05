"""The checks that a call must pass before it executes."""
