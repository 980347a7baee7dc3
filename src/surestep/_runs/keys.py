"""Keeps a process from starting without a key that its database needs.

Each process that encrypts stores a row with a known text under its key. A process may start only
if it can decrypt all such rows. `surestep reencrypt` removes the rows of the keys that it retires.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import uuid4

import attrs

from surestep._runs.dispatch import repeat
from surestep._runs.records import now, seconds_until
from surestep._runs.tables import Codec, Records, Where, split_sealed
from surestep._storage.deltas.codec import Encoded
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.errors import SerializationError, StorageError

_PERIOD = 20.0
"""The seconds between a process's signs of life. After three missed signs it counts as gone."""
_SAMPLE = 200


@attrs.define(kw_only=True)
class KeyUse:
    """Says that a process has written with the key under which ``sample`` is encrypted."""

    process: str
    sample: bytes = attrs.field(metadata={"type": "BYTEA"})
    alive_until: str | None


class Keys(Records):
    """The table of keys in use. All methods block, apart from `in_use`."""

    def __init__(self, saver: Any, serde: Any) -> None:
        super().__init__(saver, "keys", Codec(serde))
        self._serde, self._process = serde, str(uuid4())
        self._uses = self.table("uses", KeyUse, "PRIMARY KEY (process)")
        self.declare(1, [], {})

    def check(self, records: Records) -> None:
        """Raise `SerializationError` if a key is missing.

        If no process has recorded a key, as with 0.2.0, samples of ``records`` decide.
        """
        samples = [split_sealed(use.sample) for use in self._all()]
        for sample in samples or _samples(records):
            if "+" in sample[0] and not self._decrypts(sample):
                raise SerializationError(self._what_is_missing())

    def _decrypts(self, sample: Encoded) -> bool:
        try:
            if hasattr(self._serde, "cipher"):  # To load the value might need a missing class.
                self._serde.cipher.decrypt(sample[0].rpartition("+")[2], sample[1])
            else:
                self._serde.loads_typed(sample)
        except Exception:  # A cipher of the user's own may raise anything.
            return False
        return True

    def _what_is_missing(self) -> str:
        if not hasattr(self._serde, "cipher"):
            return f"{self.sql} is encrypted. Set LANGGRAPH_AES_KEY to its key."
        return (
            f"{self.sql} has data under another key. To change keys, put the earlier key in "
            "SURESTEP_AES_OLD_KEYS, and keep it there until `surestep reencrypt` has finished."
        )

    def _all(self) -> list[KeyUse]:
        return self._uses.select(self.sql, Where()) if self.sql.has_tables() else []

    def _has_present_key(self, use: KeyUse) -> bool:
        """With a cipher of the user's own we cannot tell, so every row counts as ours."""

        def is_unchanged(sealed: bytes) -> bool:
            sample = split_sealed(sealed)
            return self._decrypts(sample) and self._serde.reencrypt_typed(sample) == sample

        return is_unchanged(use.sample) or not is_unchanged(self.codec.seal("key"))

    def record(self, alive_until: str | None) -> None:
        """Store this process's row, in place of those of ended processes with the same key."""
        ours = KeyUse(process=self._process, sample=self.codec.seal("key"), alive_until=alive_until)
        ended = [use for use in self._all() if not _seconds_to_live(use)]
        replaced = [ours.process, *(use.process for use in ended if self._has_present_key(use))]
        deleting = self._uses.deleting(Where().among("process", replaced))
        self.sql.batch([deleting, self._uses.inserting(ours)])

    def require_one_key(self) -> None:
        """Raise `StorageError` if a live process encrypts with a key other than ours."""
        others = [_seconds_to_live(use) for use in self._all() if not self._has_present_key(use)]
        if seconds := max(others, default=0):
            raise StorageError(
                "A server or worker still encrypts with another key. Restart it with this "
                f"LANGGRAPH_AES_KEY first. If it has crashed, try again in {seconds:.0f} seconds."
            )

    def retire_others(self) -> None:
        """Call this once no data is left under any other key."""
        others = [use.process for use in self._all() if not self._has_present_key(use)]
        self.require_one_key()
        self._uses.delete(self.sql, Where().among("process", others))

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """Record that this process writes with its key, if it has one, while the block lasts."""
        if not isinstance(self._serde, EncryptedSerializer):
            yield
            return

        async def show_life() -> float:
            await self.call(self.record, now(3 * _PERIOD))
            return _PERIOD

        async def go_on() -> None:
            await asyncio.sleep(_PERIOD)
            await repeat(show_life)

        await show_life()
        task = asyncio.create_task(go_on())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            with suppress(StorageError):  # Then the row lapses.
                await self.call(self.record, None)


def _seconds_to_live(use: KeyUse) -> float:
    return max(seconds_until(use.alive_until), 0) if use.alive_until else 0


def _samples(records: Records) -> Iterator[Encoded]:
    """Yield a few stored values: those of the newest records, or with no records those of threads.

    Once there are records, other threads may be those of a program with a key of its own.
    """
    is_new = True
    for table in records.tables:
        if table.secrets and "created_at" in table.columns:
            order = "arrival" if "arrival" in table.creating() else "created_at"
            columns = ", ".join(table.secrets)
            newest = table.selecting(Where(), f"ORDER BY {order} DESC LIMIT 1", columns)
            for row in records.sql.execute(*newest):
                is_new = False
                yield from (split_sealed(value) for value in row if value)
    if is_new and records.saver._database.has_tables():
        some = f"SELECT format, data FROM surestep_checkpoints LIMIT {_SAMPLE}"
        yield from ((format, bytes(data)) for format, data in records.sql.execute(some))
