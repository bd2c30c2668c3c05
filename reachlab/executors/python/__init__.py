"""Executors for Python functions."""
