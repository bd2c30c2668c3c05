"""Serve the gateway over MCP and REST."""
