"""Mutation testing of the core, the engine and ownership: ``python -m spec.mutation --help``.

mutmut makes the mutants. Its own runner is not used: it starts pytest again for each mutant, picks
tests by function and not by line, and cannot mutate properties.
"""
