"""Child processes: workers, shell commands and the sandbox."""
