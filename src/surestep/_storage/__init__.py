"""The machinery behind the savers, stores and caches. It knows nothing of the engine."""
