"""The checks. Each returns a line about what it found, or raises `Failure`."""

import re
from itertools import islice
from pathlib import Path

from spec import calls, durability, faults, keys, leases, past, scenarios
from spec.corruptions import CORRUPTIONS
from spec.replay import Model, check, explain, rejected
from tests.support.postgres import Pooler, find_programs

FOLDER = Path(__file__).parent
ENGINE = Model("EngineTrace", Clients={1, 2})
_COPIES = 3
"""How many traces each corruption is tried on."""

RECORDERS = {
    "engine": (ENGINE, scenarios.record),
    "past": (Model("PastTrace", Places=0), past.record),
    "calls": (Model("CallsTrace", Count=calls.COUNT, Runs=0), calls.record),
    "keys": (Model("KeysTrace", Tasks=keys.TASKS, Ids=keys.IDS, Steps=0), keys.record),
    "durability": (Model("DurabilityTrace", Steps=durability.STEPS), durability.record),
    "leases": (Model("OwnershipTrace", Clients={1, 2}, Lease=leases.TICKS), leases.record),
}


class Failure(Exception):
    """A check has failed. The last line of the message says how."""


def _run(config, *, brief):
    text = config.read_text()
    module, about = re.match(r"\\\* (\w+): (.*)", text).groups()
    return check(module, text, brief=brief), about


def model(config):
    verdict, about = _run(config, brief="Family" not in config.read_text())
    if verdict.violation:
        raise Failure("\n\n".join([*verdict.counterexample, verdict.violation]))
    return f"{verdict.states:,} states: {about}"


def broken_model(config):
    verdict, about = _run(config, brief=True)
    promise = config.read_text().split()[-1]
    if not verdict.violation:
        raise Failure(f"{promise} still holds, though {about}")
    return f"{promise} fails when {about}"


def _require_postgres():
    if find_programs() is None or Pooler.PROGRAM is None:
        raise Failure("Install Postgres and PgBouncer (on Debian: postgresql and pgbouncer)")


def traces(name, count, seed):
    if name == "leases":
        _require_postgres()
    model, record = RECORDERS[name]
    return _validate(model, record(count, seed), CORRUPTIONS[name])


def real_faults(backend, rounds, seed):
    if backend == "postgres":
        _require_postgres()
    recorded = faults.record(backend, rounds, seed)
    if not (crashes := sum(trace.events.count(("Crash", 1)) for trace in recorded)):
        raise Failure("No fault met a call, so the traces show nothing.")
    return f"{_validate(ENGINE, recorded, CORRUPTIONS['faults'])}; {crashes} calls cut short"


def _validate(model, traces, corruptions):
    """TLC must accept each of ``traces``, and reject each corruption of a few of them."""
    forged, unused = [], []
    for corrupt in corruptions:
        changed = (
            trace._replace(name=f"{trace.name} after {corrupt.__name__}", events=events)
            for trace in traces
            if (events := corrupt(trace.events))
        )
        copies = list(islice(changed, _COPIES))
        forged += copies
        unused += [] if copies else [corrupt.__name__]
    refused = [trace.name for trace in rejected(model, traces + forged)]
    if wrong := [trace for trace in traces if trace.name in refused]:
        shortest = min(wrong, key=lambda trace: len(trace.events))
        story, event = explain(model, shortest)
        raise Failure(f"{story}\n{len(wrong)} of {len(traces)} rejected. Not allowed: {event}")
    if missed := [trace.name for trace in forged if trace.name not in refused]:
        raise Failure(f"TLC accepts corrupted traces: {missed}")
    if unused:
        raise Failure(f"No trace has what it takes to try {unused}")
    events = sum(len(trace.events) for trace in traces)
    return f"{len(traces):,} traces ({events:,} events) accepted, {len(forged)} corrupted rejected"
