"""Reads and writes one thread through its saver."""
