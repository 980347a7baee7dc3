"""The same programs on surestep and on LangGraph. Run them with ``python -m benchmarks``."""
