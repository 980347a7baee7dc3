"""Opens the database that a command is given."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surestep._storage.sql.addresses import is_postgres
from surestep.cli import CommandError

if TYPE_CHECKING:
    from surestep._storage.savers.tables import SqlSaver

DATABASE_HELP = "a SQLite file or a Postgres connection string"


@contextmanager
def open_database(
    database: str, *, to_write: bool = False, serde: Any = None
) -> Iterator[SqlSaver]:
    """Open a database that exists. A mistyped name must not create one."""
    saver: SqlSaver
    if os.path.isfile(database):
        from surestep.checkpoint.sqlite import SqliteSaver

        name = database if to_write else _read_only(Path(database).resolve())
        saver = SqliteSaver(name, serde=serde)
    elif is_postgres(database):
        from surestep.checkpoint.postgres import PostgresSaver

        saver = PostgresSaver(database, serde=serde)
    else:
        raise CommandError(f"There is no file {database!r}.")
    with saver:
        if not saver._database.has_tables():
            raise CommandError(f"{saver._database} holds no threads of surestep's.")
        yield saver


def _read_only(file: Path) -> str:
    # Even a reader makes a log beside the file, unless it is told that nobody is writing. Nobody
    # is if there is no log, and we say so only where the file could not be opened otherwise.
    is_archived = not (os.access(file.parent, os.W_OK) or os.path.exists(f"{file}-wal"))
    return f"{file.as_uri()}?mode=ro{'&immutable=1' if is_archived else ''}"
