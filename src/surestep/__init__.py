"""A fast, async-native engine for stateful agent graphs, with LangGraph's API."""

from surestep.version import __version__

__all__ = ["__version__"]
