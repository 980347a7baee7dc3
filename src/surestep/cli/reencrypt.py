"""``surestep reencrypt``: put all that a database holds under one key."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from surestep.cli import CommandError
from surestep.cli._database import DATABASE_HELP, open_database

if TYPE_CHECKING:
    from surestep._runs.tables import Records

_PASSES = 5
# A server without a key keeps digests of a state's short values, which would give those away.
_FORGET_DIGESTS = "UPDATE surestep_server_threads SET value_terms = '' WHERE value_terms <> ''"


def register(commands: Any) -> None:
    summary = "encrypt a database with LANGGRAPH_AES_KEY, while its servers go on"
    more = "Give earlier keys in SURESTEP_AES_OLD_KEYS. If the command is stopped, run it again."
    parser = commands.add_parser("reencrypt", help=summary, description=f"{summary}. {more}")
    parser.add_argument("database", help=DATABASE_HELP)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    from surestep._runs.keys import Keys
    from surestep._runs.reencryption import reencrypt_records
    from surestep.checkpoint.serde.encrypted import EncryptedSerializer, reencrypt

    try:
        serde = EncryptedSerializer.from_pycryptodome_aes()
    except ValueError as error:
        raise CommandError(str(error)) from None
    with open_database(arguments.database, to_write=True, serde=serde) as saver:
        keys = Keys(saver, serde)
        keys.require_one_key()
        records = list(_records_in(saver))
        keys.check(next(iter(records), keys))
        keys.record(None)  # From now on, no process starts without this key.
        if _has(saver, "server"):
            saver._database.execute(_FORGET_DIGESTS)
        items, values = _reencrypt_items(saver, arguments.database), 0
        # A thread that is copied meanwhile keeps its bytes, so go on until a pass finds nothing.
        for _ in range(_PASSES):
            values += (found := reencrypt(saver) + sum(map(reencrypt_records, records)))
            if not found:
                break
        else:
            raise CommandError(
                "Some process is still writing without this key. Restart it with this "
                "LANGGRAPH_AES_KEY, and run the command again."
            )
        keys.retire_others()
    print(f"Rewrote {values} values of threads and records, and {items} items of the store.")
    print("No earlier key is needed any more, except for backups.")


def _has(saver: Any, part: str) -> bool:
    from surestep._storage.sql.database import Schema

    return bool(saver._database.beside(Schema(part, 0, {})).has_tables())


def _records_in(saver: Any) -> Iterator[Records]:
    if _has(saver, "server"):
        from surestep.server._database import Database

        yield Database(saver, saver.serde)
    if _has(saver, "fleet") or _has_tickets(saver):
        from surestep.temporal._records import FleetRecords

        yield FleetRecords(SimpleNamespace(checkpointer=saver, topology=None))


def _has_tickets(saver: Any) -> bool:
    """The fleet's table of 0.2.0 recorded no format."""
    database, query = saver._database, "SELECT to_regclass('surestep_tickets') IS NOT NULL"
    return bool(database.dialect == "postgres" and database.execute(query)[0][0])


def _reencrypt_items(saver: Any, database: str) -> int:
    store: Any
    if saver._database.dialect == "postgres":
        from surestep.store.postgres import PostgresStore

        store = PostgresStore(database, serde=saver.serde)
    else:
        from surestep.store.sqlite import SqliteStore

        store = SqliteStore(database, serde=saver.serde)
    with store:
        return int(store.reencrypt_items()) if store.database.has_tables() else 0
