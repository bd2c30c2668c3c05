"""Large inputs through every interface, timed in a real kernel."""
