"""Readers of tool definitions."""
