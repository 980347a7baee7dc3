"""Lists threads that the server did not make, so that it serves them.

A thread is served once it has a record, which names its graph and, for auth handlers, its owner.
Nothing here needs the project's code.
"""

from __future__ import annotations

from datetime import datetime
from typing import Any

import attrs

from surestep._inspection.steps import Step, time_of
from surestep._runs.records import Json, time_text
from surestep._runs.tables import Sql, Where
from surestep._storage.deltas.codec import Codec
from surestep._storage.deltas.parts import BUILDERS
from surestep._storage.deltas.trees import RecentTrees
from surestep._storage.deltas.unpacking import Unpacker
from surestep._storage.rows import Query
from surestep._storage.savers.reading import read_all
from surestep._storage.savers.tables import SqlSaver
from surestep.checkpoint.serde import PlainSerializer
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.errors import SerializationError
from surestep.server import _json, _thread_ids
from surestep.server._database import Database, visible
from surestep.server._records import Thread
from surestep.server._terms import scalars, terms_of

_STATUSES = {"done": "idle", "failed": "error"}


class CannotAdopt(Exception):
    """Says why a thread is not served."""


class UnknownGraph(CannotAdopt):
    pass


@attrs.frozen
class Labels:
    """What the operator says about threads."""

    graph: str | None = None
    owner: str | None = None
    owner_from: str | None = None
    """The key of the checkpoints' metadata that names the owner. By default, ``owner_key``."""
    owner_key: str = "owner"
    """The key of a thread's metadata by which the project's auth handlers filter."""

    def metadata(self, existing: Json, recorded: Json, *, overrule: bool) -> Json:
        """Return a thread's metadata, given its record's and its newest checkpoint's.

        Unless ``overrule``, the operator's labels only fill gaps, so that an owner who is named
        for a whole database does not get the threads that are known to be somebody else's.
        """
        metadata = dict(existing)
        # Nothing else is taken from a checkpoint, whose metadata may hold a config's secrets.
        for key, recorded_key, named in (
            ("graph_id", "graph_id", self.graph),
            (self.owner_key, self.owner_from or self.owner_key, self.owner),
        ):
            known = existing.get(key), str(recorded.get(recorded_key) or "")
            if chosen := next(filter(None, (named, *known) if overrule else (*known, named)), None):
                metadata[key] = chosen
        if not metadata.get("graph_id"):
            raise UnknownGraph("Its checkpoints name no graph. Name one with --graph.")
        return metadata


@attrs.frozen
class Head:
    """What a thread's newest checkpoint tells about the thread."""

    status: str
    metadata: Json
    time: str
    value_terms: str

    def columns(self) -> Json:
        state = {"state_updated_at": self.time, "value_terms": self.value_terms}
        return {"status": self.status, "settled_status": self.status, **state}


class _ClasslessUnpacker(Unpacker):
    """Without its class an object is a dict, which can be neither in a set nor a key."""

    builders = {
        **BUILDERS,
        "set": list,
        "dict": lambda parts: dict(zip(map(str, parts[::2]), parts[1::2])),
    }


class Adopter:
    """Reads and writes with the key of the saver's serializer, if that encrypts."""

    def __init__(self, saver: SqlSaver, labels: Labels) -> None:
        self._saver, self._labels = saver, labels
        self.db = Database(saver, saver.serde)
        self._has_tables = False
        self._encrypts = isinstance(saver.serde, EncryptedSerializer)
        plain: Any = PlainSerializer()
        if isinstance(saver.serde, EncryptedSerializer):
            plain = EncryptedSerializer(saver.serde.cipher, plain)
        self._unpacker = _ClasslessUnpacker(Codec(plain, in_memory=False))

    def head(self, thread_id: str) -> Head | None:
        rows = next(read_all(self._saver._backend, Query(thread_id, ""), RecentTrees()), None)
        if rows is None:
            return None
        found, _ = self._unpacker.unpack(*rows)
        step = Step.of(found)
        # The digest of a short value gives it away, so an encrypted state has none.
        terms = () if self._encrypts else terms_of(_json.plain(scalars(step.values)))
        return Head(
            _STATUSES.get(step.status, "interrupted"),
            step.metadata,
            time_text(datetime.fromisoformat(found.checkpoint["ts"])),
            " ".join(terms),
        )

    def adopt(self, thread_id: str, *, overrule: bool = False) -> tuple[Thread, bool]:
        """Give a thread a record, or complete the record. Also tell whether anything changed.

        Raises:
            CannotAdopt: The thread cannot be served.
        """
        try:
            _thread_ids.checked(thread_id)
        except ValueError as error:
            raise CannotAdopt(f"No URL can name it: {error}.") from error
        try:
            if (head := self.head(thread_id)) is None:
                raise CannotAdopt("It has no checkpoint.")
            return self._write_record(thread_id, head, overrule)
        except SerializationError as error:
            raise CannotAdopt(str(error)) from error

    def has_record(self, thread_id: str) -> bool:
        """Unlike any query, this makes no tables in a database that is never served."""
        self._has_tables = self._has_tables or self.db.sql.has_tables()
        this = Where(thread_id=thread_id)
        return self._has_tables and bool(self.db.threads.count(self.db.sql, this))

    def _write_record(self, thread_id: str, head: Head, overrule: bool) -> tuple[Thread, bool]:
        db, this = self.db, Where(thread_id=thread_id)
        if not self.has_record(thread_id):
            new = Thread(
                thread_id=thread_id,
                metadata=self._labels.metadata({}, head.metadata, overrule=overrule),
                created_at=self._began(thread_id) or head.time,
                updated_at=head.time,
                **head.columns(),
            )
            return new, db.threads.insert(db.sql, new)

        def complete(tx: Sql) -> tuple[Thread, bool]:
            old = db.threads.lock(tx, visible(thread_id=thread_id))
            if old is None:
                raise CannotAdopt("It is being deleted.")
            metadata = self._labels.metadata(old.metadata, head.metadata, overrule=overrule)
            changes: Json = {"metadata": metadata}
            # Once the server has run the thread, it knows the status better than a checkpoint does.
            if not db.runs.count(tx, this):
                changes |= head.columns() | {"updated_at": max(old.updated_at, head.time)}
            if (new := attrs.evolve(old, **changes)) != old:
                db.threads.update(tx, this, **changes)
            return new, new != old

        return db.sql.transact(complete)

    def _began(self, thread_id: str) -> str | None:
        [(first,)] = self._saver._database.read(
            "SELECT MIN(checkpoint_id) FROM surestep_checkpoints WHERE thread_id = ?", (thread_id,)
        )
        time = time_of(first or "")
        return time_text(time) if time else None
