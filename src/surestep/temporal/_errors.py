"""The fleet's own errors, and how a node's error gets from its worker to the caller."""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from typing import Any

from surestep.checkpoint.serde.base import SerializerProtocol


class RemoteError(RuntimeError):
    """An error on a worker, as text. It is raised if the error itself cannot be rebuilt."""


class RunCancelledError(RuntimeError):
    """A run was stopped from outside. Its thread keeps the steps that it had finished."""


class RunNotFoundError(LookupError):
    """There is no such run, or its record has expired."""


def describe(error: BaseException, serde: SerializerProtocol) -> dict[str, Any]:
    """Return ``error`` as data. It is not pickled: loading that could run any code."""
    kind = type(error)
    described: dict[str, Any] = {
        "class": [kind.__module__, kind.__qualname__],
        "message": _message(error),
        "traceback": "".join(traceback.format_exception(error)),
    }
    with contextlib.suppress(Exception):
        # Some built-in errors hold more than their args, such as an OSError's file name.
        args = error.__reduce__()[1] if kind.__module__ == "builtins" else error.args
        described["parts"] = [*serde.dumps_typed([args, vars(error)])]
    return described


def rebuild(described: dict[str, Any], serde: SerializerProtocol) -> Exception:
    """Return the error itself if its class is imported here and it still reads the same."""
    module, name = described["class"]
    where = RemoteError(f"On the worker:\n{described['traceback']}")
    error: Exception = RemoteError(f"{module}.{name}: {described['message']}")
    with contextlib.suppress(Exception):
        kind: Any = functools.reduce(getattr, name.split("."), sys.modules[module])
        args, fields = serde.loads_typed(tuple(described["parts"]))
        if issubclass(kind, Exception):
            twin = kind(*args) if module == "builtins" else kind.__new__(kind, *args)
            vars(twin).update(fields)
            if _message(twin) == described["message"]:
                error = twin
    error.__cause__ = where
    return error


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(no message)"
