"""A run and its thread: owning it, finding where to start, editing it and reading it."""
