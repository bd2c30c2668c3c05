"""The reader of promptfoo configurations and test files."""
