"""Asks TLC how much of each recorded trace the specification allows."""

import re
from typing import Any, NamedTuple

from surestep.testing._tlc import run_tlc, to_tla

_CONFIG = """INIT TraceInit NEXT TraceNext VIEW TraceView
CONSTANTS Events <- RecordedEvents Traces <- RecordedTraces Clients = {1, 2}
"""


class Trace(NamedTuple):
    name: str
    setting: Any
    events: list[tuple]


def rejected(module, traces):
    """Return those of ``traces`` that are no behaviour of ``module``."""
    reached = _reached(module, traces, verbose=False)
    return [trace for trace, count in zip(traces, reached) if count < len(trace.events)]


def explain(module, trace):
    """Return the text of a rejected trace as far as it is allowed, and of the next event."""
    [count] = _reached(module, [trace], verbose=True)
    lines = [f"{trace.name}, on {to_tla(trace.setting)}"]
    lines += [f"    {to_tla(event)}" for event in trace.events[:count]]
    return "\n".join(lines), to_tla(trace.events[count])


def _reached(module, traces, *, verbose):
    # Parsing would take most of the time if each event were written out wherever it occurs.
    table, listed = {}, []
    for trace in traces:
        indexes = [table.setdefault(to_tla(event), len(table) + 1) for event in trace.events]
        listed.append(to_tla({"setting": trace.setting, "events": indexes}))
    text = "\n".join(
        [
            f"---- MODULE Recorded ----\nEXTENDS {module}",
            "AllEvents == <<{}>>".format(",\n".join(table)),
            "AllTraces == <<{}>>".format(",\n".join(listed)),
            # TLC computes a constant once, except one that the config names.
            "RecordedEvents == AllEvents\nRecordedTraces == AllTraces",
            "====",
        ]
    )
    config = f"{_CONFIG} Verbose = {to_tla(verbose)}"
    verdict = run_tlc("Recorded", config, extra={"Recorded": text})
    reached = [0] * len(traces)
    for number, count in re.findall(r'<<"reached", (\d+), (\d+)>>', verdict.printed):
        reached[int(number) - 1] = max(reached[int(number) - 1], int(count))
    return reached
