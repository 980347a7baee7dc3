"""Savers, which keep threads between runs."""
