"""Stores each large value as pieces, so that a thread takes space only for what is new."""
