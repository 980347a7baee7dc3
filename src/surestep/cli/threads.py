"""``surestep threads``, ``history`` and ``prune``."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

from surestep.cli import CommandError
from surestep.cli._database import DATABASE_HELP, open_database
from surestep.errors import ThreadBusyError

if TYPE_CHECKING:
    from surestep._storage.savers.tables import SqlSaver

Facts = dict[str, Any]
_TABLE_ROWS = 50
_LAST_COLUMN = 80
_STATUSES = ("done", "waiting", "failed", "unfinished", "sealed", "damaged")


def register(commands: Any) -> None:
    def add(name: str, run: Callable[[argparse.Namespace], int | None], summary: str) -> Any:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.add_argument("database", help=DATABASE_HELP)
        parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
        parser.set_defaults(run=run)
        return parser

    threads = add("threads", _threads, "list threads, the last to change first")
    threads.add_argument(
        "--status", action="append", choices=_STATUSES, help="only these; it may be repeated"
    )
    threads.add_argument(
        "--metadata",
        action="append",
        default=[],
        type=_pair,
        metavar="KEY=VALUE",
        help="only threads whose metadata has this; it may be repeated",
    )
    history = add("history", _history, "list a thread's checkpoints, newest first")
    history.add_argument("thread")
    history.add_argument("--namespace", default="", help="a subgraph's checkpoint_ns")
    for parser in (threads, history):
        parser.add_argument(
            "--limit", type=_count, help=f"show at most this many (in a table, {_TABLE_ROWS})"
        )
    prune = add("prune", _prune, "remove the history of threads, which can still be continued")
    prune.add_argument("threads", nargs="*", metavar="thread")
    prune.add_argument("--all", action="store_true", help="every thread")
    prune.add_argument(
        "--older-than", type=_count, metavar="DAYS", help="only threads unchanged for so long"
    )
    prune.add_argument("--delete", action="store_true", help="remove the threads altogether")
    prune.add_argument("--dry-run", action="store_true", help="only list the threads")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    return key, value


def _threads(arguments: argparse.Namespace) -> None:
    from surestep._inspection.reports import thread_report
    from surestep._inspection.search import has_value
    from surestep._inspection.sources import RowSource

    def found(saver: SqlSaver) -> Iterator[Facts]:
        for thread_id, count, _ in saver._backend.census():
            source = RowSource(saver._backend, thread_id)
            facts, _ = thread_report(source)
            if arguments.status and facts["status"] not in arguments.status:
                continue
            metadata = source.metadata() if arguments.metadata else {}
            if all(has_value(metadata, *pair) for pair in arguments.metadata):
                yield {"thread_id": thread_id, "checkpoints": count, **facts}

    columns = ["thread_id", "checkpoints", "time", "step", "status", "next", "preview"]
    with open_database(arguments.database) as saver:
        _show(arguments, found(saver), columns)


def _history(arguments: argparse.Namespace) -> None:
    from surestep._inspection.excerpts import without_classes
    from surestep._inspection.previews import preview_changes
    from surestep._inspection.reports import facts_of
    from surestep._inspection.sources import RowSource
    from surestep._inspection.transitions import transitions

    def found(source: RowSource) -> Iterator[Facts]:
        for one in transitions(source, ns, source.steps(ns)):
            facts = facts_of(one.step) | {"ran": one.names}
            facts["change"] = preview_changes(one.changes())
            yield facts | {"values": without_classes(one.step.values)} if arguments.json else facts

    thread_id, ns = arguments.thread, arguments.namespace
    with open_database(arguments.database) as saver:
        source = RowSource(saver._backend, thread_id)
        if not source.step(ns):
            others = {entry.ns for entry in islice(source.entries(), _TABLE_ROWS)}
            where = f" with namespace {ns!r}. Its latest are {sorted(others)}" if others else ""
            raise CommandError(f"There is no thread {thread_id!r}{where}.")
        columns = ["checkpoint_id", "time", "step", "source", "ran", "next", "change"]
        _show(arguments, found(source), columns)


def _prune(arguments: argparse.Namespace) -> int:
    from surestep._inspection.steps import time_of

    if bool(arguments.threads) == arguments.all:
        raise CommandError("Name the threads to prune, or pass --all, but not both.")

    def is_due(newest: str) -> bool:
        if arguments.older_than is None:
            return True
        made = time_of(newest)
        return made is not None and (datetime.now(UTC) - made).days >= arguments.older_than

    results: list[Facts] = []
    with open_database(arguments.database, to_write=True) as saver:
        census = {thread_id: newest for thread_id, _, newest in saver._backend.census()}
        if unknown := [name for name in arguments.threads if name not in census]:
            raise CommandError(f"There is no thread {unknown[0]!r}. Nothing was removed.")
        for thread_id in arguments.threads or census:
            if is_due(census[thread_id]):
                result = _prune_one(saver, thread_id, census[thread_id], arguments)
                results.append({"thread_id": thread_id, "result": result})
    _print(results, ["thread_id", "result"], arguments.json)
    return int(any(facts["result"] == "busy" for facts in results))


def _prune_one(saver: SqlSaver, thread_id: str, newest: str, arguments: argparse.Namespace) -> str:
    from surestep._storage.rows import Query

    result = "deleted" if arguments.delete else "pruned"
    if arguments.dry_run:
        return f"would be {result}"
    try:
        if not arguments.delete:
            saver.prune([thread_id])
            return result
        with saver._owning(thread_id) as session:
            # A thread that has been used since it was chosen is no longer an old one.
            if [s.checkpoint.checkpoint_id for s in saver._backend.find(Query(thread_id), 1)] > [
                newest
            ]:
                return "busy"
            session.remove(None)
            return result
    except ThreadBusyError:
        return "busy"


def _show(arguments: argparse.Namespace, found: Iterator[Facts], columns: Sequence[str]) -> None:
    cut_short = arguments.limit is None and not arguments.json
    _print(islice(found, _TABLE_ROWS if cut_short else arguments.limit), columns, arguments.json)
    if cut_short and next(found, None):
        print(f"These are the first {_TABLE_ROWS}. For more, use --limit.", file=sys.stderr)


def _print(found: Iterable[Facts], columns: Sequence[str], as_json: bool) -> None:
    try:
        for line in _json_lines(found) if as_json else _table_lines(found, columns):
            print(line)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _json_lines(found: Iterable[Facts]) -> Iterator[str]:
    """Yield an array a line at a time, since a long history may not fit in memory."""
    opening = "["
    for facts in found:
        yield opening + json.dumps(facts)
        opening = ","
    yield "]" if opening == "," else "[]"


def _table_lines(found: Iterable[Facts], columns: Sequence[str]) -> Iterator[str]:
    rows: list[list[str]] = [[column.removesuffix("_id").upper() for column in columns]]
    notes: list[list[str]] = [[]]
    for facts in found:
        rows.append([_printable(_cell(facts, column)) for column in columns])
        notes.append([*_notes(facts)])
    widths = [max(map(len, cells)) for cells in zip(*rows)]
    for row, below in zip(rows, notes):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
        yield from (f"    {_printable(note)}" for note in below)


def _cell(facts: Facts, column: str) -> str:
    from surestep._inspection.previews import preview_names

    match column:
        case "time":
            made = facts["created_at"]
            return f"{made[:10]} {made[11:19]}Z" if made else ""
        case "step" | "source":
            return str(facts["metadata"].get(column, ""))
        case "ran" | "next":
            return preview_names(facts[column] or ())
        case "change" if facts["status"] == "sealed":
            return "(sealed)"
        case "change" | "preview":
            text: str = facts[column]
            return text if len(text) <= _LAST_COLUMN else text[: _LAST_COLUMN - 3] + "..."
    return str(facts[column])


def _notes(facts: Facts) -> Iterator[str]:
    """Yield the lines that go under a row: each different error and open question."""
    from surestep._inspection.previews import preview, preview_question

    if facts.get("status") == "damaged":
        yield f"error: {facts['trouble']}"
    yield from dict.fromkeys(f"error: {preview(error)}" for error in facts.get("errors") or ())
    asked = facts.get("interrupts") or ()
    yield from dict.fromkeys(f"asks: {preview_question(question['value'])}" for question in asked)


def _printable(text: str) -> str:
    """Escape what would break a row, or be obeyed by a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
