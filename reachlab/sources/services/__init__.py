"""Readers of OpenAPI, MCP and gRPC services."""
