"""The MCP handlers, the wire format and the stdio transport."""
