"""Asks TLC how much of each recorded trace the specification allows."""

import os
import re
from typing import Any, NamedTuple
from unittest.mock import patch

from surestep.testing._tlc import run_tlc, to_tla

_CONFIG = """INIT TraceInit NEXT TraceNext VIEW TraceView
CONSTANTS Events <- RecordedEvents Traces <- RecordedTraces
"""


class Model:
    """A module that reads traces, and its constants."""

    def __init__(self, module, **constants):
        self.module, self.constants = module, constants


class Trace(NamedTuple):
    name: str
    setting: Any
    events: list[tuple]


def check(module, config, *, brief, extra=None):
    """Run TLC. On a ``brief`` check, Java's slower compiler would take more time than it saves."""
    options = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"} if brief else {}
    with patch.dict(os.environ, options):
        return run_tlc(module, config, extra=extra)


def rejected(model, traces):
    """Return those of ``traces`` that are no behaviour of ``model``."""
    reached = _reached(model, traces, verbose=False)
    return [trace for trace, count in zip(traces, reached) if count < len(trace.events)]


def explain(model, trace):
    """Return the text of a rejected trace as far as it is allowed, and of the next event."""
    [count] = _reached(model, [trace], verbose=True)
    lines = [f"{trace.name}, on {to_tla(trace.setting)}"]
    lines += [f"    {to_tla(event)}" for event in trace.events[:count]]
    return "\n".join(lines), to_tla(trace.events[count])


def _reached(model, traces, *, verbose):
    # Parsing would take most of the time if each event were written out wherever it occurs.
    table, listed = {}, []
    for trace in traces:
        indexes = [table.setdefault(to_tla(event), len(table) + 1) for event in trace.events]
        listed.append(to_tla({"setting": trace.setting, "events": indexes}))
    text = "\n".join(
        [
            f"---- MODULE Recorded ----\nEXTENDS {model.module}",
            "AllEvents == <<{}>>".format(",\n".join(table)),
            "AllTraces == <<{}>>".format(",\n".join(listed)),
            # TLC computes a constant once, except one that the config names.
            "RecordedEvents == AllEvents\nRecordedTraces == AllTraces",
            "====",
        ]
    )
    constants = {**model.constants, "Verbose": verbose}
    config = _CONFIG + " ".join(f"{name} = {to_tla(value)}" for name, value in constants.items())
    verdict = check("Recorded", config, brief=True, extra={"Recorded": text})
    reached = [0] * len(traces)
    for number, count in re.findall(r'<<"reached", (\d+), (\d+)>>', verdict.printed):
        reached[int(number) - 1] = max(reached[int(number) - 1], int(count))
    return reached
