"""``surestep migrate`` and ``surestep reopen``."""

import argparse
import sys
from collections import Counter
from time import monotonic
from typing import Any

from surestep.cli._database import DATABASE_HELP
from surestep.cli.adopt import add_labels, labels_in


def register(commands: Any) -> None:
    summary = "copy threads and stored items from LangGraph's or Aegra's database"
    parser = commands.add_parser("migrate", help=summary, description=summary)
    parser.add_argument("source", help=DATABASE_HELP)
    parser.add_argument("target", help="the same, and it may be the same database")
    parser.add_argument(
        "--partial",
        action="store_true",
        help="close the source to LangGraph even if something is left behind",
    )
    parser.add_argument(
        "--deleted",
        choices=("delete", "keep"),
        help="what to do with earlier copies of what the source no longer has",
    )
    ending = parser.add_mutually_exclusive_group()
    ending.add_argument(
        "--final",
        action="store_const",
        const=True,
        help="then close the source to LangGraph; the default if the two are the same database",
    )
    ending.add_argument(
        "--rehearse",
        dest="final",
        action="store_const",
        const=False,
        help="leave the source to LangGraph; the default if the two are different databases",
    )
    add_labels(parser)
    parser.set_defaults(run=_migrate)

    summary = "give a database that `migrate` has closed back to LangGraph"
    parser = commands.add_parser("reopen", help=summary, description=summary)
    parser.add_argument("database", help=DATABASE_HELP)
    parser.set_defaults(run=_reopen)


def _migrate(arguments: argparse.Namespace) -> int:
    from surestep.migrate import is_closed, migrate
    from surestep.migrate._copying import NOT_SERVED

    counts = Counter({"copied": 0, "already copied": 0, "left behind": 0})
    kinds: Counter[str] = Counter()
    unserved, reported = 0, monotonic()
    options = {name: getattr(arguments, name) for name in ("partial", "deleted", "final")}
    options |= labels_in(arguments)
    for result, total in migrate(arguments.source, arguments.target, **options):
        counts[result.status] += 1
        if result.reason:
            print(f"Left behind: {result.name}. {result.reason}", flush=True)
        elif result.status != "deleted":
            kinds[result.name.partition(" ")[0]] += 1
        for note in result.notes:
            if note == NOT_SERVED:
                unserved += 1
            else:
                print(f"Note on {result.name}: {note}", flush=True)
        if monotonic() > reported + 2 or counts.total() in (1, total):
            reported = monotonic()
            print(f"{min(counts.total(), total)} of {total} done", file=sys.stderr)
    subject = "Threads, assistants, crons and items" if kinds["assistant"] else "Threads and items"
    print(f"{subject}: " + ", ".join(f"{n} {status}" for status, n in counts.items()) + ".")
    if unserved:
        print(
            f"Threads that `surestep serve` will not list, since they name no graph: {unserved}. "
            "To serve them, run `surestep adopt TARGET --graph NAME`."
        )
    closed = is_closed(arguments.source)
    if kinds["cron"] and not closed:
        print(f"Crons that do not fire in the target until the source is closed: {kinds['cron']}.")
    if closed:
        print("The source is closed to LangGraph. `surestep reopen` gives it back.")
    elif counts["left behind"]:
        print("LangGraph can still use the source.")
    else:
        print("LangGraph can still use the source. To switch, stop it and migrate with --final.")
    return int(counts["left behind"] > 0)


def _reopen(arguments: argparse.Namespace) -> None:
    from surestep.migrate import reopen

    reopen(arguments.database)
    print("LangGraph can use the database again. It knows nothing of what surestep has done since.")
