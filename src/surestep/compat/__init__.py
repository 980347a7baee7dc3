"""Makes ``import langgraph...`` give surestep, for code that you cannot or would rather not edit.

Importing this module changes nothing. Call `install`, start the program with ``surestep run``,
or name this module as a pytest plugin: ``pytest -p surestep.compat``.
"""

import sys

from surestep.compat._finder import Finder

__all__ = ["install"]

_FINDER = Finder()


def install() -> None:
    """Make every later import of ``langgraph`` in this process give surestep.

    It does not matter whether LangGraph is installed. Calling this again does nothing.

    Raises:
        RuntimeError: LangGraph has been imported already.
    """
    if _FINDER in sys.meta_path:
        return
    if "langgraph" in sys.modules:
        raise RuntimeError(
            "LangGraph has already been imported, so some code would go on using it. Call "
            "surestep.compat.install() before importing anything that imports it, such as "
            "langchain.agents, or start the program with `surestep run`."
        )
    sys.meta_path.insert(0, _FINDER)


def pytest_addoption() -> None:
    """The first hook that pytest calls, before it imports other plugins or any conftest."""
    install()
