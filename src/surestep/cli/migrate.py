"""``surestep migrate``."""

import argparse
import sys
from collections import Counter
from time import monotonic
from typing import Any


def register(commands: Any) -> None:
    summary = "copy threads and stored items from LangGraph's database"
    parser = commands.add_parser("migrate", help=summary, description=summary)
    parser.add_argument("source", help="a SQLite file or a postgresql:// URL; it is only read")
    parser.add_argument("target", help="the same, and it may be the same database")
    parser.add_argument(
        "--partial",
        action="store_true",
        help="when the two are the same, open it to surestep even if something is left behind",
    )
    parser.add_argument(
        "--deleted",
        choices=("delete", "keep"),
        help="what to do with earlier copies of what the source no longer has",
    )
    parser.set_defaults(run=_migrate)


def _migrate(arguments: argparse.Namespace) -> int:
    from surestep.migrate import migrate

    counts = Counter({"copied": 0, "already copied": 0, "left behind": 0})
    reported = monotonic()
    options = {"partial": arguments.partial, "deleted": arguments.deleted}
    for result, total in migrate(arguments.source, arguments.target, **options):
        counts[result.status] += 1
        if result.reason:
            print(f"Left behind: {result.name}. {result.reason}", flush=True)
        if monotonic() > reported + 2 or counts.total() in (1, total):
            reported = monotonic()
            print(f"{min(counts.total(), total)} of {total} done", file=sys.stderr)
    print("Threads and items: " + ", ".join(f"{n} {status}" for status, n in counts.items()) + ".")
    return int(counts["left behind"] > 0)
