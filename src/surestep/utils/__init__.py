"""The old homes of a few helpers."""
