"""Checks the proofs with Lean, and the engine against the model that they are about."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from spec.checks import Failure
from spec.proof import bugs, steps, traces
from spec.proof.cases import compare
from spec.proof.lean import MODEL, lake, require_lean
from spec.verify import JOBS

_BATCH = 1000
"""How many cases are in memory at once."""


def tie(record, count, seed):
    events = Counter()
    for done in range(0, count, _BATCH):
        events += compare(MODEL, record(min(_BATCH, count - done), f"{seed}.{done // _BATCH}"))
    return f"{count:,} cases agree, in {events.total():,} events and {events['commit']:,} steps."


def checks(options):
    found = {
        "theorems": partial(lake, "env", "lean", "Audit.lean"),
        "steps": partial(tie, steps.record, options.steps, options.seed),
        "traces": partial(tie, traces.record, options.traces, options.seed),
        "bugs/cheats": bugs.cheats,
    }
    for side, planted, hunt in [
        ("proof", bugs.AGAINST_THEOREMS, bugs.against_theorems),
        ("model", bugs.IN_MODEL, bugs.in_model),
        ("code", bugs.IN_CODE, bugs.in_code),
    ]:
        found |= {f"bugs/{side}: {bug.name}": partial(hunt, bug) for bug in planted}
    return found


def main():
    parser = argparse.ArgumentParser("python -m spec.proof", description=__doc__)
    parser.add_argument("only", nargs="*", help="run the checks whose names begin like this")
    parser.add_argument("--steps", type=int, default=3000, help="how many graphs go through _core")
    parser.add_argument("--traces", type=int, default=600, help="how many traces of the engine")
    parser.add_argument("--seed", type=int, default=1, help="for graphs, outcomes and schedules")
    parser.add_argument("--jobs", type=int, default=JOBS)
    options = parser.parse_args()
    known = checks(options)
    if min(options.steps, options.traces, options.jobs) < 1:
        parser.error("--steps, --traces and --jobs must be at least 1")
    for prefix in options.only:
        if not any(name.startswith(prefix) for name in known):
            parser.error(f"no check begins with {prefix!r}. There are: {', '.join(known)}")
    chosen = [name for name in known if name.startswith(tuple(options.only or [""]))]
    require_lean()
    try:
        lake("build", "model", *(["Examples"] if set(chosen) - {"steps", "traces"} else []))
    except Failure as failure:
        sys.exit(str(failure))
    failed = []
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, future in [(name, pool.submit(known[name])) for name in chosen]:
            try:
                print(f"ok    {name:58} {future.result()}", flush=True)
            except Failure as failure:
                details, _, summary = str(failure).rpartition("\n")
                print(f"{details}\nFAIL  {name:58} {summary}", flush=True)
                failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
