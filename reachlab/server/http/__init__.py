"""The HTTP server: authentication, the REST and MCP endpoints, and the approval page."""
