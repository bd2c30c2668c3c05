"""The lab's SQLite database, with one module per record type."""
