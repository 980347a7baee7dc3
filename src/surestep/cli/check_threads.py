"""``surestep check-threads``."""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout
from time import monotonic
from typing import TYPE_CHECKING, Any, TextIO

from surestep.cli import CommandError
from surestep.cli._database import DATABASE_HELP, open_database
from surestep.cli._deployed import load_code
from surestep.cli.threads import _pair, _printable

if TYPE_CHECKING:
    from surestep._storage.savers.tables import SqlSaver
    from surestep.testing._deploy.problems import Problem
    from surestep.testing._deploy.threads import Report

_PAGE = 1000
_EXAMPLES = 3
_MAX_REASONS = 200
_BAR = 30
_VERDICTS = {"stuck": "cannot go on", "changed": "would differ", "unchecked": "not fully checked"}


def register(commands: Any) -> None:
    summary = "say which stored threads new code would break, without running a node or writing"
    parser = commands.add_parser(
        "check-threads",
        help=summary,
        description=summary,
        epilog="The exit status is 1 if a thread cannot go on, and 2 if it cannot check.",
    )
    parser.add_argument("code", help="a langgraph.json, or one graph as app.py:graph")
    parser.add_argument("database", help=DATABASE_HELP)
    parser.add_argument("--json", action="store_true", help="print every problem, as JSON")
    parser.add_argument("--strict", action="store_true", help="also fail if a thread would differ")
    parser.add_argument(
        "--no-history", action="store_true", help="check only where each thread stands now"
    )
    parser.add_argument(
        "--metadata",
        action="append",
        default=[],
        type=_pair,
        metavar="KEY=VALUE",
        help="only threads whose newest checkpoint has this; it may be repeated",
    )
    parser.set_defaults(run=_check)


def _check(arguments: argparse.Namespace) -> int:
    from surestep._inspection.search import has_value
    from surestep.testing._deploy.replaying import Replayer
    from surestep.testing._deploy.threads import Checker

    output = _Json(sys.stdout) if arguments.json else _Summary(sys.stdout)
    # Whatever the user's code prints must stay out of the report.
    with redirect_stdout(sys.stderr):
        graphs, serde = load_code(arguments.code)
        with (
            open_database(arguments.database) as saver,
            nullcontext() if arguments.no_history else Replayer.open() as replayer,
        ):
            saver.serde = serde or saver.serde
            checker = Checker(
                saver,
                graphs,
                replayer,
                lambda it: all(has_value(it, *pair) for pair in arguments.metadata),
            )
            has_found_graph = None in graphs
            for report in filter(None, map(checker.check, _with_progress(saver))):
                output.add(report)
                has_found_graph |= report.graph_id is not None or report.status == "unreadable"
    output.close()
    # A check that compared nothing has not passed, unless the database is simply empty.
    if arguments.metadata and not output.counts["threads"]:
        raise CommandError("No thread has that metadata, so nothing was checked.")
    if output.counts["threads"] and not has_found_graph:
        raise CommandError(
            "No thread has a graph_id, so nothing was checked. Name the graph as app.py:graph."
        )
    return int(bool(output.counts["stuck"] or (arguments.strict and output.counts["changed"])))


def _thread_ids(saver: SqlSaver) -> Iterator[str]:
    """The saver protocol has no way to list threads a page at a time, so ask the database."""
    select = "SELECT DISTINCT thread_id FROM surestep_checkpoints"
    page = saver._database.read(f"{select} ORDER BY 1 LIMIT {_PAGE}")
    while page:
        yield from (thread_id for (thread_id,) in page)
        page = saver._database.read(
            f"{select} WHERE thread_id > ? ORDER BY 1 LIMIT {_PAGE}", page[-1]
        )


def _with_progress(saver: SqlSaver) -> Iterator[str]:
    """Yield the threads' ids, and draw a bar on a terminal or add a line to a log now and then."""
    total = sum(1 for _ in _thread_ids(saver))
    is_terminal = sys.stderr.isatty()
    interval, drawn = 0.1 if is_terminal else 10, monotonic()
    for done, thread_id in enumerate(_thread_ids(saver)):
        if monotonic() > drawn + interval:
            drawn, bar = monotonic(), "#" * (_BAR * done // max(total, done, 1))
            line = f"[{bar:<{_BAR}}] {done:,} of {total:,} threads"
            print(line, end="\r" if is_terminal else "\n", file=sys.stderr, flush=True)
        yield thread_id
    if is_terminal:
        print(" " * (_BAR + 40), end="\r", file=sys.stderr)


class _Output:
    def __init__(self, file: TextIO) -> None:
        self.counts: Counter[str] = Counter(dict.fromkeys(["threads", *_VERDICTS], 0))
        self._file = file

    def add(self, report: Report) -> None:
        self.counts.update({"threads", *(it.verdict for it in report.problems.values())})
        for problem in report.problems.values():
            self._add_problem(report, problem)

    def _add_problem(self, report: Report, problem: Problem) -> None:
        raise NotImplementedError


class _Json(_Output):
    """Prints each problem as it is found, since there may be too many to keep."""

    _opening = '{"problems": ['

    def _add_problem(self, report: Report, problem: Problem) -> None:
        thread = {
            "thread_id": report.thread_id,
            "graph_id": report.graph_id,
            "status": report.status,
        }
        print(self._opening + json.dumps(thread | problem._asdict()), file=self._file)
        self._opening = ","

    def close(self) -> None:
        print(
            f'{self._opening.strip(",")}], "counts": {json.dumps(self.counts)}}}', file=self._file
        )


class _Summary(_Output):
    """Groups threads by their problems, and keeps only a few examples of each."""

    def __init__(self, file: TextIO) -> None:
        super().__init__(file)
        self._threads: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], list[tuple[Report, Problem]]] = {}

    def _add_problem(self, report: Report, problem: Problem) -> None:
        prefix = f"Graph {report.graph_id!r}: " if report.graph_id else ""
        key = problem.verdict, prefix + problem.reason
        if key not in self._threads and len(self._threads) >= _MAX_REASONS:
            key = problem.verdict, "Other reasons, which --json lists."
        self._threads[key] += 1
        if self._threads[key] <= _EXAMPLES:
            self._examples.setdefault(key, []).append((report, problem))

    def close(self) -> None:
        for line in self._lines():
            print(_printable(line), file=self._file)

    def _lines(self) -> Iterator[str]:
        for wanted in reversed(_VERDICTS):  # The worst come last, where they will be seen.
            for (verdict, reason), count in self._threads.most_common():
                if verdict == wanted:
                    examples = self._examples[verdict, reason]
                    names = [f"{report.thread_id} ({report.status})" for report, _ in examples]
                    more = f" and {count - _EXAMPLES:,} more" * (count > _EXAMPLES)
                    yield f"{verdict}: {reason}"
                    yield f"    {_count(count)}: {', '.join(names)}{more}"
                    yield from [f"    {examples[0][1].detail[:500]}"] * bool(examples[0][1].detail)
        totals = ", ".join(f"{self.counts[key]:,} {text}" for key, text in _VERDICTS.items())
        yield f"Checked {_count(self.counts['threads'])}: {totals}."


def _count(threads: int) -> str:
    return f"{threads:,} thread{'s' * (threads != 1)}"
