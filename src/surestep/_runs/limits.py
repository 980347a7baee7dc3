"""Reads the limits on a process's runs from flags, or from the variables of LangGraph's server."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

LEFT_TO_OTHERS = 300
"""The seconds for which a process leaves alone the runs and crons of a graph that it lacks.

During a deploy, the other release may have that graph. Afterwards the runs fail.
"""
_MAX_SECONDS = 4_000_000
"""The longest wait that a timer takes on Windows."""


def count(text: str) -> int:
    if text.strip().isdecimal() and int(text):
        return int(text)
    raise ValueError(f"must be a whole number from 1 up, not {text!r}")


def seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= _MAX_SECONDS:
            return float(text)
    raise ValueError(f"must be a number of seconds from 0 to {_MAX_SECONDS}, not {text!r}")


class Limit(NamedTuple):
    variable: str
    parse: Callable[[str], float]
    default: float | None


LIMITS = {
    "concurrency": Limit("N_JOBS_PER_WORKER", count, None),
    "run_timeout": Limit("BG_JOB_TIMEOUT_SECS", seconds, 24 * 3600),
    "grace": Limit("BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS", seconds, 25),
}


def with_limits(given: Mapping[str, Any]) -> dict[str, Any]:
    """Add each limit that ``given`` lacks. Raises `ValueError` if a variable cannot be read."""
    limits = dict(given)
    for name, (variable, parse, default) in LIMITS.items():
        if limits.get(name) is None:
            text = os.environ.get(variable)
            try:
                limits[name] = parse(text) if text else default
            except ValueError as error:
                raise ValueError(f"{variable} {error}.") from None
    limits["run_timeout"] = limits["run_timeout"] or None  # A timeout of 0 means no limit.
    return limits
