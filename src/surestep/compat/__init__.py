"""Makes ``import langgraph...`` give surestep, for code that you cannot or would rather not edit.

Importing this module changes nothing. Turn the alias on for a whole environment with ``surestep
alias on``, or for one program with `install`, ``surestep run`` or ``pytest -p surestep.compat``.
"""

import os
import sys

from surestep.compat._finder import Finder

__all__ = ["install"]

_FINDER = Finder()
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")


def install(*, children: bool = True) -> None:
    """Make every later import of ``langgraph`` in this process give surestep.

    It does not matter whether LangGraph is installed. Calling this again does nothing.

    Args:
        children: Also give the alias to the Python processes that this process starts from now
            on, by adding a folder to ``PYTHONPATH``.

    Raises:
        RuntimeError: LangGraph has been imported already.
    """
    if _FINDER not in sys.meta_path:
        if "langgraph" in sys.modules:
            raise RuntimeError(
                "LangGraph has already been imported, so some code would go on using it. Call "
                "surestep.compat.install() before importing anything that imports it, such as "
                "langchain.agents, or run `surestep alias on` once for this environment."
            )
        sys.meta_path.insert(0, _FINDER)
    if children:
        paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
        # Python runs only the first sitecustomize that it finds, so that must be surestep's.
        others = [path for path in paths if path != _STARTUP]
        os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *others])


def pytest_addoption() -> None:
    """The first hook that pytest calls, before it imports other plugins or any conftest."""
    install()
