"""Finds the graph that a command line names."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from surestep.cli import CommandError

if TYPE_CHECKING:
    from surestep.pregel import Pregel

TARGET_HELP = "app.py:graph or package.module:graph: a graph, a builder, or a function giving one"
_ALIASED = "\nFor a program that imports LangGraph, put `surestep run -m` before this command."


def load_graph(target: str) -> Pregel[Any, Any, Any, Any]:
    """Return the graph at ``app.py:graph`` or ``package.module:graph``, or raise CommandError."""
    from surestep.graph import StateGraph
    from surestep.pregel import Pregel

    place, _, name = target.rpartition(":")
    if not place or not name:
        raise CommandError(f"Name the graph as app.py:graph or package.module:graph, not {target}.")
    try:
        module = _import(place)
        try:
            found: Any = functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            graphs = [k for k, v in vars(module).items() if isinstance(v, Pregel | StateGraph)]
            hint = f" Its graphs are: {', '.join(graphs)}." if graphs else ""
            raise CommandError(f"{place} has nothing called {name!r}.{hint}") from None
        if inspect.iscoroutinefunction(found):
            import anyio

            found = anyio.run(found)
        elif callable(found) and not isinstance(found, Pregel):
            found = found()
        if isinstance(found, StateGraph):
            found = found.compile()
    except CommandError:
        raise
    except Exception as error:
        hint = _ALIASED * (isinstance(error, ImportError) and error.name == "langgraph")
        raise CommandError(f"Loading {target} failed{_where(error)}: {error!r}{hint}") from error
    if not isinstance(found, Pregel):
        kind = type(found)
        raise CommandError(
            f"{target} gives a {kind.__module__}.{kind.__qualname__}, not a surestep graph."
            + _ALIASED * kind.__module__.startswith("langgraph.")
        )
    return found


def _import(place: str) -> ModuleType:
    """Import by the name that the application itself would use: saved state names its classes."""
    if not place.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(place)
    path = Path(place).resolve()
    if not path.is_file():
        raise CommandError(f"There is no file {place}.")
    root = path.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    sys.path.insert(0, str(root))
    parts = path.relative_to(root).with_suffix("").parts
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    if Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise CommandError(f"{place} has the name of the module {module.__name__}. Rename it.")
    return module


def _where(error: Exception) -> str:
    """Point at the last line of the user's own code that ran."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(sys.path[0])]
    own = [frame for frame in own if "site-packages" not in frame.filename]
    return f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
