"""Tries each mutant that no test is known to kill, and prints the survivors and the score.

Results are appended to .cache/mutation/results.jsonl, and two such files merge with `cat`.
A kill stands until its function changes or its test is gone. A survivor meets only tests that it
has not met, so each run goes on where the last one's budget ended. What a test reaches is measured
again when its file changes. Delete .cache/mutation to start afresh.
"""

import argparse
import gc
import json
import os
import re
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import groupby
from multiprocessing import get_context

import attrs
import pytest
from hypothesis.internal.conjecture import engine

from spec.mutation import reach
from spec.mutation.killing import try_mutants
from spec.mutation.source import CACHE, FOLDERS, ROOT, files, functions_of, loaded_functions

TESTS = """
    tests/core tests/engine tests/graph tests/func tests/pregel tests/prebuilt tests/promises
    tests/channels tests/agents tests/drawing/test_shape.py tests/storage/savers/test_ownership.py
    tests/storage/savers/test_graphs.py tests/storage/savers/test_protocol.py
    tests/storage/savers/test_format.py tests/storage/savers/test_stored_digests.py
    tests/storage/savers/test_sqlite.py
    tests/storage/deltas/test_unreadable.py tests/test_callback_tracing.py tests/test_otel.py
    tests/runs tests/inspection tests/cli/test_threads.py tests/spec/test_observing.py
    tests/migrate/test_threads.py tests/migrate/test_command.py
    tests/compat/test_mixing.py tests/testing/test_determinism.py tests/testing/test_recovery.py
    tests/testing/test_static.py tests/storage/caches tests/storage/ownership
""".split()  # noqa: SIM905
_LEFT_OUT = "not (postgres or pgbouncer or redis or uvloop or test_langsmith.py or as_png)"
_RESULTS = CACHE / "results.jsonl"


@attrs.define
class Result:
    is_killed: bool = False
    passed: set[str] = attrs.Factory(set)
    reaching: int = 0
    """How many tests reach the mutant."""


def in_parallel(work, jobs, processes):
    """Like `map`, in forks. Neither ``work`` nor ``jobs`` is pickled."""
    global _work, _jobs
    _work, _jobs = work, jobs
    gc.freeze()
    with ProcessPoolExecutor(processes, get_context("fork")) as pool:
        return list(pool.map(_do, range(len(jobs))))


def _do(index):
    return _work(_jobs[index])


@cache
def _exists(test):
    path, name, *_ = test.partition("[")[0].split("::")
    return (ROOT / path).exists() and name in re.findall(r"\w+", (ROOT / path).read_text("utf-8"))


def read_results():
    """Return what is known of each mutant, and the tests' kills in each function and file."""
    results, killers = {}, defaultdict(Counter)
    for line in _RESULTS.read_text().splitlines() if _RESULTS.exists() else ():
        new = json.loads(line)
        if new["killer"] and not _exists(new["killer"]):
            continue
        result = results.setdefault(new["id"], Result())
        result.is_killed |= bool(new["killer"])
        result.passed.update(new.get("passed", ()))
        result.reaching = max(result.reaching, new["reaching"], len(result.passed))
        if new["killer"]:
            killers[new["place"]][new["killer"]] += 1
            killers[new["place"].partition(":")[0]][new["killer"]] += 1
    return results, killers


def run(session, options, functions, chosen):
    """Takes the place of pytest's loop over the collected tests."""
    if session.testsfailed:
        raise session.Failed("Some tests could not be collected.")
    loaded_functions()
    by_file = [list(items) for _, items in groupby(session.items, lambda item: item.path)]
    measured = in_parallel(lambda items: reach.measure(items, functions), by_file, options.jobs)
    tests = []
    for items, found in zip(by_file, measured):
        reach.preload(found["modules"])
        for item in items:
            if not (row := found["tests"][item.nodeid]):
                print(f"Left out, as it does not pass without a mutant: {item.nodeid}")
            elif row[-1]:
                tests.append(reach.Test(item, *row, found["versions"]))

    results, killers = read_results()

    def is_due(mutant):
        return mutant.id not in results or not (options.new or results[mutant.id].is_killed)

    def to_skip(mutant):
        return () if options.tests else results.get(mutant.id, Result()).passed

    def try_function(function):
        due = [(mutant, to_skip(mutant)) for mutant in function.mutants if is_due(mutant)]
        for result in try_mutants(function, due, tests, killers, options.budget):
            with _RESULTS.open("a") as file:
                file.write(json.dumps(result) + "\n")

    count = sum(is_due(mutant) for function in chosen for mutant in function.mutants)
    print(f"Trying {count} mutants with {len(tests)} tests.", flush=True)
    # Ownership goes first: its mutants often hang, and that wait can overlap with the rest.
    in_parallel(try_function, chosen[::-1], options.jobs)


def report(functions):
    results, _ = read_results()
    total, killed = Counter(), Counter()
    for function in functions:
        folder = next(folder for folder in FOLDERS if function.file.startswith(folder))
        for mutant in sorted(function.mutants, key=lambda mutant: mutant.first):
            result = results.get(mutant.id)
            total.update([function.file, folder, "total"])
            if result and result.is_killed:
                killed.update([function.file, folder, "total"])
                continue
            tests = f"{len(result.passed)}/{result.reaching} tests" if result else "not tried"
            print(f"{function.file}:{mutant.first} {function.name} [{tests}] {mutant.change}")
    print()
    for name in sorted(total, key=lambda name: (not name.endswith(".py"), name)):
        share, left = killed[name] / total[name], total[name] - killed[name]
        print(f"{name:36} {share:6.1%} of {total[name]:4} killed, {left:4} left")


def main():
    parser = argparse.ArgumentParser("python -m spec.mutation", description=__doc__)
    add = parser.add_argument
    add("places", nargs="*", help="parts of file:function, as in _core/step.py or :Run.close")
    add("--tests", nargs="+", help="try only these test files or ids, even if met before")
    add("--budget", type=float, default=2, help="the seconds of tests for each mutant (2)")
    # Many mutants hang, and the wait for those leaves a core free.
    add("--jobs", type=int, default=3 * os.cpu_count(), help="the mutants to try at a time")
    add("--new", action="store_true", help="do not try known survivors again")
    add("--report", action="store_true", help="only print what is known")
    options = parser.parse_args()

    os.chdir(ROOT)
    functions = [
        each for found in in_parallel(functions_of, files(), options.jobs) for each in found
    ]
    places = [place.removeprefix("src/surestep/") for place in options.places] or [""]
    chosen = [each for each in functions if any(place in each.place for place in places)]

    class Plugin:
        def pytest_runtestloop(self, session):
            run(session, options, functions, chosen)
            return True

    if not options.report:
        engine.MAX_SHRINKING_SECONDS = 0  # Any failing example will do.
        arguments = ["-qq", "--capture=sys", "--disable-plugin-autoload", "-k", _LEFT_OUT]
        for plugin in ("anyio", "pytest_mock", "timeout", "no:cacheprovider", "no:faulthandler"):
            arguments += ["-p", plugin]
        if status := pytest.main([*arguments, *(options.tests or TESTS)], [Plugin()]):
            sys.exit(status)
    report(chosen)


if __name__ == "__main__":
    main()
