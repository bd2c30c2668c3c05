"""Text and HTML representations of the gateway's tickets and explanations."""
