"""The gRPC executor."""
