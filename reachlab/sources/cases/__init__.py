"""Readers and writers of test cases."""
