"""What the built-in caches share."""
