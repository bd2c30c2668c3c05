"""Load tests through the gateway."""
