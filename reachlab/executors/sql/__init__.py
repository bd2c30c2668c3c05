"""The SQL executor."""
