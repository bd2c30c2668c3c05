"""Tool calling as text, for models without native support."""
