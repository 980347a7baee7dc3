"""Plants each bug of bugs.py in a copy of the source, and reports which check catches it."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from spec.bugs import BUGS, find
from spec.verify import JOBS, require_tlc

_ROOT = Path(__file__).parents[1]
_FEW, _MANY = 40, 400
"""Most bugs show within a few runs, so those are tried first."""
_CAUGHT = re.compile(r"^FAIL +(\S+) +(\d+ of \d+ rejected)\. Not allowed: <<\"(\w+)\"", re.M)


def _is_test(check):
    return check.endswith(".py")


def verify(check, runs, bug=None):
    """Run a check on a copy of the source, with ``bug`` if there is one."""
    with tempfile.TemporaryDirectory(prefix="surestep-mutant-") as folder:
        copy = Path(folder)
        for part in ("src", "spec", "tests"):
            shutil.copytree(_ROOT / part, copy / part)
        shutil.copy(_ROOT / "pyproject.toml", copy)
        if bug:
            path = find(bug, copy / "src")
            path.write_text(path.read_text("utf-8").replace(bug.old, bug.new), "utf-8")
        command = ["spec.verify", check, "--runs", str(runs), "--jobs", "1"]
        done = subprocess.run(
            [sys.executable, "-m", *(["pytest", "-qx", check] if _is_test(check) else command)],
            cwd=copy,
            env={**os.environ, "PYTHONPATH": str(copy / "src")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    return done.returncode == 0, done.stdout


def hunt(bug):
    """Return whether its check notices, and the details. A copy that crashes shows nothing."""
    if _is_test(bug.check):
        _, output = verify(bug.check, 0, bug)
        failed = re.search(r"^FAILED (\S+)", output, re.M)
        is_caught = bool(failed) and re.search(r"^E +(AssertionError|assert )", output, re.M)
        return (True, failed[1]) if is_caught else (False, output[-2000:])
    for runs in (_FEW, _MANY):
        _, output = verify(bug.check, runs, bug)
        if caught := _CAUGHT.search(output):
            return True, "{}: {}, at {}".format(*caught.groups())
    return False, output[-2000:]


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
        for passed, output in pool.map(partial(verify, runs=_MANY), {bug.check for bug in bugs}):
            if not passed:
                sys.exit(f"{output}\nA check fails with no bug planted, so proves nothing.")
        for bug, (caught, details) in zip(bugs, pool.map(hunt, bugs)):
            print(f"{'caught' if caught else 'SURVIVED':9} {bug.name:52} {details}", flush=True)
            survivors += [] if caught else [bug]
    if survivors:
        sys.exit(f"{len(survivors)} of {len(bugs)} bugs survived.")
    print(f"All {len(bugs)} bugs were caught.")


if __name__ == "__main__":
    main()
