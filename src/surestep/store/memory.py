"""A store that lives as long as its process."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

from attrs import define

from surestep._scheduling import current_scheduler
from surestep._storage.protocols.items import ItemT, make
from surestep._storage.protocols.operations import checked
from surestep._storage.stores.builtin import (
    BuiltinStore,
    Namespace,
    Vectors,
    fields,
    lifetime,
    listed,
    literal_prefix,
    page,
    unknown,
    unstorable,
)
from surestep._storage.stores.copies import Shape, capture, reproduce
from surestep._storage.stores.filters import matcher
from surestep._storage.stores.matrix import Ranker
from surestep._storage.stores.table import check_length
from surestep.store.base import (
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

__all__ = ["InMemoryStore"]

_FEW = 1000  # Items that an event loop may sift through without being held up.


@define(eq=False)
class _Record:
    namespace: Namespace
    key: str
    value: dict[str, Any]
    shape: Shape
    created_at: datetime
    updated_at: datetime
    vectors: bytes
    ttl: float | None
    expiry: float


class InMemoryStore(BuiltinStore):
    """Keeps copies of values in memory. A search without a query gives the oldest items first."""

    def __init__(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        super().__init__(index, ttl)
        self._data: dict[Namespace, dict[str, _Record]] = {}
        # Lists the namespaces under each of their prefixes, so that a search visits no others.
        self._under: dict[Namespace, dict[Namespace, dict[str, _Record]]] = {}
        self._ranker = self._index and Ranker(self._index.score, room=16 << 20)
        self._size = 0
        self._hides = False  # Whether any item may have expired, and must be skipped.
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_sweeper": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    async def _aapply(self, ops: Iterable[Op], vectors: Vectors) -> list[Result]:
        ops = list(ops)
        sifts = (vectors or self._size > _FEW) and any(
            isinstance(op, SearchOp) and (op.query or op.filter) for op in ops
        )
        if sifts or not self._lock.acquire(blocking=False):
            return await current_scheduler().query(self._apply, ops, vectors)
        try:
            return self._apply(ops, vectors)
        finally:
            self._lock.release()

    def _apply(self, ops: Iterable[Op], vectors: Vectors) -> list[Result]:
        results: list[Result] = []
        writes: list[_Record | tuple[Namespace, str]] = []
        now = None
        with self._lock:
            for op in ops:
                if isinstance(op, GetOp):
                    results.append(self._get(op))
                elif isinstance(op, PutOp):
                    now = now or datetime.now(UTC)
                    writes.append(self._change(op, vectors.get(len(results), b""), now))
                    results.append(None)
                elif isinstance(op, SearchOp):
                    results.append(self._search(op, vectors.get(len(results))))
                elif isinstance(op, ListNamespacesOp):
                    results.append(self._list(op))
                else:
                    raise unknown(op)
            for change in writes:
                if isinstance(change, _Record):
                    self._add(change)
                else:
                    self._remove(*change)
        return results

    def _change(self, op: PutOp, vectors: bytes, now: datetime) -> _Record | tuple[Namespace, str]:
        """Return the record that a put adds, or the address that it deletes."""
        namespace, key, value, _, ttl = op
        if value is None:
            return checked(namespace), key
        # An address that is in use has been checked already.
        if type(namespace) is not tuple or key not in self._data.get(namespace, ()):
            check_length(namespace := checked(namespace), key)
        shape: Shape = []
        given = value if type(value) is dict else fields(op)
        try:
            copied = capture(given, shape)
        except Exception as error:
            raise unstorable(namespace, key, f"Its value cannot be copied: {error}.") from error
        ttl = None if ttl is None else lifetime(op)
        expiry = math.inf if ttl is None else time.time() + ttl
        return _Record(namespace, key, copied, shape, now, now, vectors, ttl, expiry)

    def _get(self, op: GetOp) -> Item | None:
        namespace, key, refresh = op
        records = self._data.get(namespace)
        record = records.get(key) if records else None
        if record is None or (self._hides and record.expiry <= time.time()):
            return None
        return _read(Item, record, refresh)

    def _search(self, op: SearchOp, query: bytes | None) -> list[SearchItem]:
        start, stop = page(op)
        found = self._live(self._under.get(tuple(op.namespace_prefix), {}).values())
        if op.filter:
            passes = matcher(op.filter)
            found = (record for record in found if passes(record.value))
        scores: dict[_Record, float] = {}
        if query and self._ranker:
            candidates = list(found)
            embedded = [record for record in candidates if record.vectors]
            ids = [record.vectors for record in embedded]  # The bytes serve as their own id.
            ranking = self._ranker.rank(query, ids, lambda new: [(n, ids[n], ids[n]) for n in new])
            scores = {embedded[n]: score for n, score in islice(ranking, stop)}
            found = chain(scores, (record for record in candidates if not record.vectors))
        items = []
        for record in islice(found, start, stop):
            item = _read(SearchItem, record, op.refresh_ttl)
            item.score = scores.get(record)
            items.append(item)
        return items

    def _list(self, op: ListNamespacesOp) -> list[Namespace]:
        held = self._under.get(literal_prefix(op), {})
        if self._hides:
            held = {name: records for name, records in held.items() if any(self._live([records]))}
        return sorted(listed(op, held))[slice(*page(op))]

    def _live(self, groups: Iterable[dict[str, _Record]]) -> Iterator[_Record]:
        records = chain.from_iterable(map(dict.values, groups))
        if not self._hides:
            return records
        now = time.time()
        return (record for record in records if record.expiry > now)

    def _add(self, record: _Record) -> None:
        namespace = record.namespace
        records = self._data.get(namespace)
        if records is None:
            records = self._data[namespace] = {}
            for depth in range(len(namespace) + 1):
                self._under.setdefault(namespace[:depth], {})[namespace] = records
        old = records.get(record.key)
        if old and not (self._hides and old.expiry <= time.time()):
            record.created_at = old.created_at
        records[record.key] = record
        self._size += old is None
        if record.ttl is not None:
            self._hides = self._omit_expired

    def _remove(self, namespace: Namespace, key: str) -> None:
        records = self._data.get(namespace)
        if not records or not records.pop(key, None):
            return
        self._size -= 1
        if not records:
            del self._data[namespace]
            for depth in range(len(namespace) + 1):
                siblings = self._under[namespace[:depth]]
                del siblings[namespace]
                if not siblings:
                    del self._under[namespace[:depth]]

    def _sweep(self) -> int:
        with self._lock:
            now = time.time()
            records = chain.from_iterable(map(dict.values, self._data.values()))
            expired = [record for record in records if record.expiry <= now]
            for record in expired:
                self._remove(record.namespace, record.key)
        return len(expired)


def _read(kind: type[ItemT], record: _Record, refresh: bool) -> ItemT:
    if record.ttl is not None and refresh:
        record.expiry = time.time() + record.ttl
    value = reproduce(record.value, record.shape) if record.shape else record.value.copy()
    return make(kind, record.namespace, record.key, value, record.created_at, record.updated_at)
