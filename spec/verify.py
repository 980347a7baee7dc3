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
_BATCH = 500


def jobs(runs, seed):
    """Return the checks by name, in the order in which they start."""
    # The first forks, which is safe only in a worker that has started no threads.
    found = {"traces/savers": partial(checks.saver_traces, 60, seed)}
    for number, done in enumerate(range(0, runs, _BATCH)):
        count = min(_BATCH, runs - done)
        found[f"traces/engine-{number + 1}"] = partial(checks.engine_traces, count, seed + number)
    for folder, check in (("configs", checks.model), ("broken", checks.broken_model)):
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
    parser.add_argument("--runs", type=int, default=1000, help="how many engine traces")
    parser.add_argument("--seed", type=int, default=1, help="for graphs, schedules and faults")
    parser.add_argument("--jobs", type=int, default=JOBS)
    options = parser.parse_args()
    known = jobs(options.runs, options.seed)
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
                print(f"ok    {names[future]:26} {future.result()}", flush=True)
            except (checks.Failure, TlcError) as failure:
                details, _, summary = str(failure).rpartition("\n")
                print(f"{details}\nFAIL  {names[future]:26} {summary}", flush=True)
                failed.append(names[future])
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
