"""Which lines each test reaches, and how long it takes."""

import inspect
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from functools import cache, cached_property
from importlib import import_module

import attrs

from spec.mutation.forking import in_fork, run_test, stopwatch
from spec.mutation.source import CACHE, PACKAGE, cached, digest

_LONGEST = 60
_source_of = cache(inspect.getsource)


def cost(cpu, wall):
    """A test that sleeps leaves the processor to the others."""
    return cpu + wall / 10


@attrs.frozen(eq=False)
class Test:
    item: object
    cpu: float
    wall: float
    lines: dict[str, int]
    """For each function's place, the lines reached, as bits counted from its first line."""
    versions: dict[str, list[str]]
    """What was at each place then. A property and its setter share one."""

    @cached_property
    def key(self):
        """Changes when the test function does."""
        return digest(self.item.nodeid, _source_of(self.item.function))[:7]

    @property
    def limit(self):
        return 3 + 3 * self.wall + 15 * self.cpu

    def reaches(self, place, version, lines):
        if place not in self.versions:
            return True
        reached = self.lines.get(place, 0)
        return bool(reached & lines if version in self.versions[place] else reached)


def preload(modules):
    """Import what tests import as they go, or else every fork would have to."""
    for name in modules:
        if name not in sys.modules:
            with suppress(Exception):
                import_module(name)


def measure(items, functions):
    """Measure the tests of one file, unless that was done since it last changed."""

    def compute():
        versions, before = defaultdict(list), set(sys.modules)
        for function in functions:
            versions[function.place].append(function.version)
        tests = {item.nodeid: _measure(item, functions) for item in items}
        modules = [name for name in sys.modules if name not in before]
        return {"versions": versions, "tests": tests, "modules": modules}

    key = digest(items[0].path.read_text("utf-8"), *(item.nodeid for item in items))
    found = cached(path := f"reach/{key}.json", compute)
    if not all(found["tests"].values()):
        (CACHE / path).unlink(missing_ok=True)  # A test that failed may pass next time.
    return found


def _measure(item, functions):
    def traced(send):
        seen, before = {f"{PACKAGE}/{each.file}": set() for each in functions}, set(sys.modules)

        def trace(frame, event, argument):
            if (lines := seen.get(frame.f_code.co_filename)) is not None:
                lines.add(frame.f_lineno)
                return trace

        threading.settrace(trace)
        sys.settrace(trace)
        run_test(item, _LONGEST, send)
        sys.settrace(None)
        return seen, [name for name in sys.modules if name not in before]

    def timed(send):
        elapsed = stopwatch()
        run_test(item, _LONGEST, send)
        return elapsed()

    result, failed = in_fork(item.config, traced)
    if failed:
        return None
    seen, modules = result
    preload(modules)
    reached = defaultdict(int)
    for each in functions:
        for line in seen[f"{PACKAGE}/{each.file}"].intersection(range(each.first, each.last + 1)):
            reached[each.place] |= 1 << line - each.first
    if not reached:
        return 0, 0, {}
    times, failed = in_fork(item.config, timed)
    return None if failed else (*times, reached)
