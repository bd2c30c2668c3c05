"""Model backends, and the parsing of their replies."""
