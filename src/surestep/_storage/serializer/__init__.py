"""Turns values into bytes and back, without calling anything that the bytes name."""
