"""Webhooks and chat messages."""
