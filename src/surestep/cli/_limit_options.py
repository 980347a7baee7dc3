"""The options that limit the runs of a server or a worker."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

_HELP = {
    "concurrency": (
        "N",
        "the most runs at once (default: $N_JOBS_PER_WORKER, or 100 for a worker, or no limit)",
    ),
    "run_timeout": (
        "SECONDS",
        "stop a run that takes longer; 0 for no limit (default: $BG_JOB_TIMEOUT_SECS, or a day)",
    ),
    "grace": (
        "SECONDS",
        "time to finish steps at exit (default: $BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS, or 25)",
    ),
}


def add_to(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits (see docs/production.md)")
    for name, (metavar, help) in _HELP.items():
        group.add_argument(_flag(name), type=_parser_of(name), metavar=metavar, help=help)


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the limits that flags have set."""
    return {name: value for name in _HELP if (value := getattr(arguments, name)) is not None}


def as_flags(arguments: argparse.Namespace) -> list[str]:
    return [f"{_flag(name)}={value}" for name, value in given(arguments).items()]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _parser_of(name: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        from surestep._runs.limits import LIMITS

        try:
            return LIMITS[name].parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse
