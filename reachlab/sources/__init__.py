"""Read tools, test cases and conversation logs from files, URLs and services."""
