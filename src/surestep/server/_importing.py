"""Finds the objects that a project names as ``./file.py:name`` or ``package.module:name``."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import re
import sys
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
        local = [folder, *(path_in(folder, name) for name in dependencies)]
        roots = [root for path in local for root in (path, path / "src") if root.is_dir()]
        # A dependency that is itself a package is imported by its own name.
        roots += [root.parent for root in roots if (root / "__init__.py").is_file()]
        self._roots = list(dict.fromkeys(roots))
        sys.path[:0] = [str(root) for root in self._roots if str(root) not in sys.path]

    def load(self, target: str, what: str) -> Any:
        """``what`` says where the target was named, for messages."""
        place, _, name = target.strip().rpartition(":")
        if not place or not name:
            raise ConfigError(f"{what}: write ./file.py:name or package.module:name, not {target}.")
        if place.endswith((".ts", ".mts", ".js", ".mjs")):
            raise ConfigError(f"{what}: {place} is not Python, which is all that surestep runs.")
        is_file = place.endswith(".py") or "/" in place
        path = path_in(self._folder, place)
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


def path_in(folder: Path, name: str) -> Path:
    """A project that was written on Windows may spell its paths with backslashes."""
    return (folder / name.replace("\\", "/")).resolve()
