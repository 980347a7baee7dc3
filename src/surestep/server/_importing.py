"""Finds the objects that a project names as ``./file.py:name`` or ``package.module:name``."""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import importlib.util
import re
import sys
import tomllib
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from surestep.server._errors import ConfigError


class Importer:
    def __init__(self, folder: Path, dependencies: Sequence[str]) -> None:
        """Put the project's folder and its local dependencies on the import path."""
        self._folder = folder
        named = [folder, *(path_in(folder, name) for name in dependencies)]
        local = [path for path in named if path.is_dir()]
        sources = [path / "src" for path in local if (path / "src").is_dir()]
        # A dependency that is itself a package is imported by its own name.
        parents = [path.parent for path in local if (path / "__init__.py").is_file()]
        self._roots = list(dict.fromkeys([*local, *sources, *parents]))
        # The others go last, so that a project's `src/mcp/` does not hide the installed `mcp`.
        first = [*local, *filter(_has_installed_copy, sources)]
        sys.path[:0] = [str(root) for root in dict.fromkeys(first) if str(root) not in sys.path]
        sys.path += [str(root) for root in self._roots if str(root) not in sys.path]

    def load(self, target: str, what: str) -> Any:
        """``what`` says where the target was named, for messages."""
        place, _, name = target.strip().rpartition(":")
        if not place or not name:
            raise ConfigError(f"{what}: write ./file.py:name or package.module:name, not {target}.")
        if place.endswith((".ts", ".mts", ".js", ".mjs")):
            raise ConfigError(f"{what}: {place} is not Python, which is all that surestep runs.")
        is_file, path = _is_file(place), path_in(self._folder, place)
        if is_file and not path.is_file():
            raise ConfigError(f"{what}: there is no file {path}.")
        try:
            module = self._import_file(path) if is_file else importlib.import_module(place)
        except Exception as error:
            problem = f"importing {place} failed{self._where(error)}: {error!r}"
            raise ConfigError(f"{what}: {problem}") from error
        try:
            return functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            raise ConfigError(f"{what}: {place} has nothing called {name!r}.") from None

    def _import_file(self, path: Path) -> ModuleType:
        """Import by the name that the project itself would use: saved state names its classes."""
        top = path.parent
        while (top / "__init__.py").is_file() and top != top.parent:
            top = top.parent
        around = [root for root in self._roots if top.is_relative_to(root)]
        root = max(around, key=lambda root: len(root.parts), default=top)
        for folder in root, top:
            if str(folder) not in sys.path:
                sys.path.append(str(folder))
        name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        try:
            spec = importlib.util.find_spec(name)
        except (ModuleNotFoundError, ValueError):
            spec = None
        if spec and spec.origin and Path(spec.origin).resolve() == path:
            return importlib.import_module(name)
        # Another module has that name.
        name = "_".join(re.findall(r"\w+", f"served/{root.name}/{name}"))
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]

    def _where(self, error: Exception) -> str:
        """Point at the last line of the project's own code that ran."""
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(self._folder)]
        own = [frame for frame in own if "site-packages" not in frame.filename]
        return f" at {own[-1].filename}:{own[-1].lineno}" if own else ""


def _is_file(place: str) -> bool:
    return place.endswith(".py") or "/" in place


def is_found_in(folder: Path, target: str) -> bool:
    """Tell whether ``folder`` has the file, or the top-level package, that ``target`` names."""
    place = target.strip().rpartition(":")[0]
    if _is_file(place):
        return path_in(folder, place).is_file()
    top = place.partition(".")[0]
    return any((folder / name).exists() for name in (top, f"{top}.py", f"src/{top}"))


def _has_installed_copy(source: Path) -> bool:
    """Tell whether ``pip install .`` has made a copy of a ``src``, which must not be served."""
    try:
        described = tomllib.loads((source.parent / "pyproject.toml").read_text("utf-8"))
        files = importlib.metadata.files(described["project"]["name"]) or ()
    except (OSError, ValueError, KeyError, importlib.metadata.PackageNotFoundError):
        return False
    return any(file.suffix == ".py" and (source / file).is_file() for file in files)


def path_in(folder: Path, name: str) -> Path:
    """A project that was written on Windows may spell its paths with backslashes."""
    return (folder / name.replace("\\", "/")).resolve()
