"""Lets a public module answer for the names that only LangGraph's programs ask of it."""

import sys
from importlib import import_module
from typing import Any


def add_compat_names(module: str) -> None:
    """Look in ``compat/_names.py`` for whatever ``module`` does not define.

    That is imported only when a name is missed, so the library does not depend on it. Written
    out in a module, a ``__getattr__`` would make type checkers accept any misspelt import.
    """

    def __getattr__(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return import_module("surestep.compat._names").find(module, name)

    vars(sys.modules[module]).setdefault("__getattr__", __getattr__)
