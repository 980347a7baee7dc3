"""The import hook. A name under ``langgraph`` is, in this order of preference:

1. a package that several distributions share, which is made afresh so that it can hold theirs;
2. surestep's module of that name: the very same object;
3. an empty stand-in, if it is a private module that a published package imports;
4. left to the ordinary finders, which is how another distribution's saver is found.

A module of the second or third kind finds the names that it lacks in ``_names.py``.

The hook may be installed in every process of an environment, so it imports next to nothing, not
even ``typing``, until it is asked for a part of LangGraph.
"""

from __future__ import annotations

import importlib
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SHARED_PACKAGES = ("", "cache", "checkpoint", "store")
_SDK = ("langgraph_sdk", "langgraph_sdk.client", "langgraph_sdk.schema")
PRIVATE_MODULES = """
    _internal _internal._config _internal._constants _internal._pydantic _internal._runnable
    _internal._scratchpad _internal._typing graph._branch graph._node pregel._algo pregel._call
    pregel._messages pregel._read pregel._write stream._mux stream._types"""


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in _SDK:
            return None if PathFinder.find_spec(_SDK[0]) else _package(name, _stand_in_for_sdk)
        top, _, inner = name.partition(".")
        if top != "langgraph":
            return None
        if inner in SHARED_PACKAGES:
            spec = _package(name, lambda module: None)
            if theirs := PathFinder.find_spec(name, path):
                spec.submodule_search_locations = theirs.submodule_search_locations
            return spec
        if inner == "version":
            return _package(name, _add_version)
        if _is_ours(inner):
            loader: Any = _AliasLoader()
            return ModuleSpec(name, loader)
        if inner in PRIVATE_MODULES.split():
            return _package(name, _add_names)
        return None

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Answer `importlib.metadata`, for packages that check LangGraph's version."""
        name = (getattr(context, "name", None) or "").lower().replace("_", "-")
        if not name.startswith("langgraph"):  # So lists of what is installed stay true.
            return []
        from surestep.compat._releases import VERSIONS, Release

        return [Release(name)] if name in VERSIONS else []


def _is_ours(inner: str) -> bool:
    from importlib.util import find_spec

    try:
        return find_spec(f"surestep.{inner}") is not None
    except ModuleNotFoundError:  # nor is its parent
        return False


def _package(name: str, fill: Callable[[ModuleType], None]) -> ModuleSpec:
    """Describe an empty package, which ``fill`` is given when it is imported."""
    loader: Any = SimpleNamespace(create_module=lambda spec: None, exec_module=fill)
    return ModuleSpec(name, loader, is_package=True)


class _AliasLoader:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        self._inner = spec.name.partition(".")[2]
        module = importlib.import_module(f"surestep.{self._inner}")
        self._own_spec = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._own_spec  # which the import system has just replaced
        _add_names(module)
        if self._inner == "graph.state":
            from surestep._core.harmless import VETTED_MODULES

            # The routers of create_agent. LangGraph runs them on the event loop too.
            VETTED_MODULES.add("langchain.agents.factory")
        if self._inner == "checkpoint.serde.jsonplus":
            from surestep.compat._helpers import revive

            module.JsonPlusSerializer._reviver = revive


def _add_names(module: ModuleType) -> None:
    from surestep._compat_names import add_compat_names

    add_compat_names(module.__name__)


def _add_version(module: ModuleType) -> None:
    from surestep.compat._releases import VERSIONS

    vars(module)["__version__"] = VERSIONS["langgraph"]


def _stand_in_for_sdk(module: ModuleType) -> None:
    """deepagents imports the hosted platform's client, and counts on LangGraph to install it."""
    from surestep.compat._left_out import stand_in

    def __getattr__(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return stand_in(f"{module.__name__}.{name}", "Install langgraph-sdk to use it.")

    vars(module)["__getattr__"] = __getattr__
