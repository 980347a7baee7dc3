"""The engine's only contact with langchain-core, which may be absent."""
