"""Checks for your own graphs."""
