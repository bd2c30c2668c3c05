"""Tickets for calls that need approval."""
