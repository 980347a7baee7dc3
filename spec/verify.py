"""Checks the specification with TLC, and the engine against the specification."""

import argparse
import os
import shlex
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial

from spec import checks
from surestep.testing._tlc import TlcError, download_command, find_jar, find_java

JOBS = min(os.cpu_count() or 1, 4)
_TRACES = {"engine": 600, "past": 150, "calls": 300, "keys": 200, "durability": 60, "leases": 40}
"""How many of each are recorded."""
_ROUNDS = {"sqlite": 3, "postgres": 2}
"""How many times each real fault is brought about."""
_DEEP = 10


def jobs(seed, *, runs=None, deep=False):
    """Return the checks by name, in the order in which they start."""
    found = {}
    for backend, rounds in _ROUNDS.items():
        rounds *= _DEEP if deep else 1
        found[f"faults/{backend}"] = partial(checks.real_faults, backend, rounds, seed)
    for name, count in _TRACES.items():
        for number in range(_DEEP if deep else 1):
            check = partial(checks.traces, name, runs or count, seed + number)
            found[f"traces/{name}-{number + 1}" if deep else f"traces/{name}"] = check
    for folder in ["deep"] * deep + ["configs", "broken"]:
        check = checks.broken_model if folder == "broken" else checks.model
        for config in sorted(checks.FOLDER.glob(f"{folder}/*.cfg")):
            found[f"{folder}/{config.stem}"] = partial(check, config)
    return found


def require_tlc():
    """Exit unless TLC can run. The pinned build is fetched if no other has been named."""
    try:
        find_java()
        try:
            find_jar()
        except TlcError:
            if "TLA2TOOLS" not in os.environ:
                print("Fetching TLC:", shlex.join(download_command()), flush=True)
                subprocess.run(download_command())
            find_jar()
    except TlcError as error:
        sys.exit(str(error))


def main():
    parser = argparse.ArgumentParser("python -m spec.verify", description=__doc__)
    parser.add_argument("only", nargs="*", help="run the checks whose names begin like this")
    parser.add_argument("--deep", action="store_true", help="larger bounds, and more traces")
    parser.add_argument("--runs", type=int, help="how many traces of each kind")
    parser.add_argument("--seed", type=int, default=1, help="for graphs, schedules and faults")
    parser.add_argument("--jobs", type=int, default=JOBS)
    options = parser.parse_args()
    known = jobs(options.seed, runs=options.runs, deep=options.deep)
    for prefix in options.only:
        if not any(name.startswith(prefix) for name in known):
            parser.error(f"no check begins with {prefix!r}. There are: {', '.join(known)}")
    chosen = [name for name in known if name.startswith(tuple(options.only or [""]))]
    require_tlc()
    failed = []
    with ProcessPoolExecutor(options.jobs) as pool:
        names = {pool.submit(known[name]): name for name in chosen}
        for future in as_completed(names):
            try:
                print(f"ok    {names[future]:33} {future.result()}", flush=True)
            except (checks.Failure, TlcError) as failure:
                details, _, summary = str(failure).rpartition("\n")
                print(f"{details}\nFAIL  {names[future]:33} {summary}", flush=True)
                failed.append(names[future])
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
