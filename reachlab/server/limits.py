"""The size limit that the HTTP and stdio transports share."""

MAX_BODY_BYTES = 8 << 20
"""The maximum size of an HTTP request body, or of a message on stdio."""
