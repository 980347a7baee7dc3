"""Plants each bug of bugs.py in a copy of the source, and reports which check catches it."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spec.bugs import BUGS, find
from spec.verify import JOBS, require_tlc

_ROOT = Path(__file__).parents[1]
_RUNS = 150
_CAUGHT = re.compile(r"^FAIL +(\S+) +(\d+ of \d+ rejected)\. Not allowed: <<\"(\w+)\"", re.M)


def verify(check, bug=None):
    """Run a check on a copy of the source, with ``bug`` if there is one."""
    with tempfile.TemporaryDirectory(prefix="surestep-mutant-") as folder:
        copy = Path(folder)
        for part in ("src", "spec", "tests/support"):
            shutil.copytree(_ROOT / part, copy / part, ignore=shutil.ignore_patterns("*.pyc"))
        if bug:
            path = find(bug, copy / "src")
            path.write_text(path.read_text("utf-8").replace(bug.old, bug.new), "utf-8")
        return subprocess.run(
            [sys.executable, "-m", "spec.verify", check, "--runs", str(_RUNS), "--jobs", "1"],
            cwd=copy,
            env={**os.environ, "PYTHONPATH": str(copy / "src")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


def main():
    parser = argparse.ArgumentParser("python -m spec.mutants", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the names of the bugs")
    parser.add_argument("--jobs", type=int, default=JOBS)
    options = parser.parse_args()
    bugs = [bug for bug in BUGS if options.only in bug.name]
    if not bugs:
        parser.error(f"no bug has {options.only!r} in its name")
    try:
        for bug in bugs:
            find(bug, _ROOT / "src")
    except LookupError as error:
        sys.exit(str(error))
    require_tlc()
    survivors = []
    with ThreadPoolExecutor(options.jobs) as pool:
        for clean in pool.map(verify, {bug.check for bug in bugs}):
            if clean.returncode:
                sys.exit(f"{clean.stdout}\nA check fails with no bug planted, so proves nothing.")
        for bug, done in zip(bugs, pool.map(lambda bug: verify(bug.check, bug), bugs)):
            # Only a trace that TLC rejects counts. A copy that does not run has shown nothing.
            if caught := _CAUGHT.search(done.stdout):
                print(
                    "caught    {:48} {}: {}, at {}".format(bug.name, *caught.groups()), flush=True
                )
            else:
                print(f"SURVIVED  {bug.name}\n{done.stdout[-2000:]}", flush=True)
                survivors.append(bug.name)
    if survivors:
        sys.exit(f"{len(survivors)} of {len(bugs)} bugs survived.")
    print(f"All {len(bugs)} bugs were caught.")


if __name__ == "__main__":
    main()
