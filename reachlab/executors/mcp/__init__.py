"""The MCP client executor."""
