"""Readers of agent frameworks' tools. A reader is imported only for an object of its framework."""
