"""Tool search by embedding and by keyword."""
