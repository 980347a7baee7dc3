"""The specification, and what ties it to the engine. See README.md."""
