"""Calls that execute in the background and survive a restart."""
