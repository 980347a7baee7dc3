"""``surestep adopt``: let the server serve threads that a program wrote."""

import argparse
from collections import Counter
from typing import Any

from surestep.cli._database import DATABASE_HELP, open_database

LABELS = ("graph", "owner", "owner_from", "owner_key")


def register(commands: Any) -> None:
    summary = "let `serve` list and serve threads that a program wrote"
    parser = commands.add_parser("adopt", help=summary, description=summary)
    parser.add_argument("database", help=DATABASE_HELP)
    parser.add_argument(
        "threads",
        nargs="*",
        metavar="thread",
        help="only these, and then --graph and --owner replace what they have (default: all)",
    )
    add_labels(parser)
    parser.set_defaults(run=_adopt)


def add_labels(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("to serve the threads").add_argument
    add("--graph", metavar="NAME", help="the served graph, for threads that name none")
    add("--owner", metavar="IDENTITY", help="the user, for threads that name none")
    add("--owner-from", metavar="KEY", help="the key of a checkpoint's metadata that has its user")
    add(
        "--owner-key",
        metavar="KEY",
        help="the key of a thread's metadata that your auth handlers filter by (default: owner)",
    )


def labels_in(arguments: argparse.Namespace) -> dict[str, str]:
    return {name: given for name in LABELS if (given := getattr(arguments, name))}


def _adopt(arguments: argparse.Namespace) -> int:
    from surestep.checkpoint.serde._environment import with_environment_key
    from surestep.server._adopting import Adopter, CannotAdopt, Labels

    labels = Labels(**labels_in(arguments))
    counts = Counter({"adopted": 0, "already served": 0, "not served": 0})
    ownerless = 0
    with open_database(arguments.database, to_write=True) as saver:
        saver.serde = with_environment_key(saver.serde)
        adopter = Adopter(saver, labels)
        for id in arguments.threads or [id for id, *_ in saver._backend.census()]:
            try:
                thread, has_changed = adopter.adopt(id, overrule=bool(arguments.threads))
            except CannotAdopt as error:
                print(f"Not served: thread {id!r}. {error}")
                counts["not served"] += 1
            else:
                counts["adopted" if has_changed else "already served"] += 1
                ownerless += labels.owner_key not in thread.metadata
    print("Threads: " + ", ".join(f"{n} {status}" for status, n in counts.items()) + ".")
    if ownerless:
        print(
            f"Without an owner: {ownerless}. If the server has auth, pass --owner or --owner-from."
        )
    return int(counts["not served"] > 0)
