"""Writes the alias as a stub package, since type checkers do not run import hooks."""

from collections.abc import Iterator
from pathlib import Path

import surestep
from surestep.compat._finder import PRIVATE_MODULES, SHARED_PACKAGES
from surestep.compat._left_out import ADVICE
from surestep.compat._names import CONSTANTS, HOMES

_MIRRORED = """
    cache callbacks channels checkpoint config constants errors func graph managed prebuilt pregel
    runtime store stream types typing utils warnings"""


def stub_files() -> dict[str, str]:
    """Return the text of each file of ``langgraph-stubs``, by its path there."""
    # "partial" lets a checker go on to other distributions' savers and stores.
    files = {"py.typed": "partial\n", "version.pyi": "__version__: str\n", "_names.pyi": _names()}
    modules = dict.fromkeys(PRIVATE_MODULES.split(), "")
    modules |= {module: f"from surestep.{module} import *\n" for module in _public_modules()}
    for module, own_names in modules.items():
        # Each stub is a package, or pyright would prefer LangGraph's package of the same name.
        path = f"{module.replace('.', '/')}/__init__.pyi"
        files[path] = f"{own_names}from langgraph._names import *\n"
    return files


def _public_modules() -> Iterator[str]:
    root = Path(surestep.__file__).parent
    for source in root.rglob("*.py"):
        module = ".".join(source.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        is_mirrored = module.partition(".")[0] in _MIRRORED.split()
        if is_mirrored and "._" not in module and module not in SHARED_PACKAGES:
            yield module


def _names() -> str:
    """Declare the names that every module answers for when it is asked."""
    lines = ["import typing as _typing"]
    homes = {name: home for name, home in HOMES.items() if home.name and name != "annotations"}
    lines += [f"from {home.module} import {home.name} as {name}" for name, home in homes.items()]
    lines += [f"{name}: _typing.Any" for name in (*CONSTANTS, *ADVICE)]
    return "\n".join([*lines, f"__all__ = {[*homes, *CONSTANTS, *ADVICE]}\n"])
