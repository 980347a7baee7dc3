"""A Lean model of the engine, its proofs, and the checks that tie it to the Python."""
