"""The checks. Each returns a line about what it found, or raises `Failure`."""

import re
from itertools import islice
from pathlib import Path

from spec import holds, scenarios
from spec.corruptions import CORRUPTIONS
from spec.replay import explain, rejected
from surestep.testing._tlc import run_tlc
from tests.support.postgres import find_programs

FOLDER = Path(__file__).parent
_COPIES = 3
"""How many traces each corruption is tried on."""


class Failure(Exception):
    """A check has failed. The last line of the message says how."""


def _run(config):
    text = config.read_text()
    module, about = re.match(r"\\\* (\w+): (.*)", text).groups()
    return run_tlc(module, text), about


def model(config):
    verdict, about = _run(config)
    if verdict.violation:
        raise Failure("\n\n".join([*verdict.counterexample, verdict.violation]))
    return f"{verdict.states:,} states: {about}"


def broken_model(config):
    verdict, about = _run(config)
    promise = config.read_text().split()[-1]
    if not verdict.violation:
        raise Failure(f"{promise} still holds, though {about}")
    return f"{promise} fails when {about}"


def engine_traces(count, seed):
    return _validate("EngineTrace", scenarios.record(count, seed))


def saver_traces(count, seed):
    if find_programs() is None:
        raise Failure("Postgres is not installed (on Debian: apt-get install postgresql)")
    traces = [trace for name in holds.BACKENDS for trace in holds.record(name, count, seed)]
    return _validate("OwnershipTrace", traces)


def _validate(module, traces):
    """TLC must accept each of ``traces``, and reject each corruption of a few of them."""
    forged, unused = [], []
    for corrupt in CORRUPTIONS[module]:
        changed = (
            trace._replace(name=f"{trace.name} after {corrupt.__name__}", events=events)
            for trace in traces
            if (events := corrupt(trace.events))
        )
        copies = list(islice(changed, _COPIES))
        forged += copies
        unused += [] if copies else [corrupt.__name__]
    refused = [trace.name for trace in rejected(module, traces + forged)]
    if wrong := [trace for trace in traces if trace.name in refused]:
        shortest = min(wrong, key=lambda trace: len(trace.events))
        story, event = explain(module, shortest)
        raise Failure(f"{story}\n{len(wrong)} of {len(traces)} rejected. Not allowed: {event}")
    if missed := [trace.name for trace in forged if trace.name not in refused]:
        raise Failure(f"TLC accepts corrupted traces: {missed}")
    if unused:
        raise Failure(f"No trace has what it takes to try {unused}")
    events = sum(len(trace.events) for trace in traces)
    return f"{len(traces):,} traces ({events:,} events) accepted, {len(forged)} corrupted rejected"
