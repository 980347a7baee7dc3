"""The store over a SQL database, which is the same on SQLite and Postgres."""

import logging
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from itertools import chain, islice
from typing import Any

from surestep._storage.protocols.batching import GatheringStore
from surestep._storage.protocols.embeddings import IndexConfig
from surestep._storage.protocols.items import Item, ItemT, SearchItem, make
from surestep._storage.protocols.operations import (
    GetOp,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchOp,
)
from surestep._storage.protocols.store import TTLConfig
from surestep._storage.serializer.jsonplus import JsonPlusSerializer
from surestep._storage.sql import Connected, Database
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
from surestep._storage.stores.filters import matcher, required_values
from surestep._storage.stores.nearest import Nearest, vector_columns
from surestep._storage.stores.queries import Address, Found, Items, now
from surestep._storage.stores.table import (
    Row,
    StoredItem,
    check_length,
    from_path,
    from_text,
    from_time,
    past,
    to_path,
    to_text,
    to_time,
)
from surestep._storage.stores.vectors import dimensions, pack, unpack
from surestep.errors import SerializationError

Deserializer = Callable[[bytes], dict[str, Any]]

_log = logging.getLogger("surestep.store")
_MOST_NARROWING = 8  # More tests than this would rule out few more rows.


class SqlStore(BuiltinStore, GatheringStore, Connected):
    """A search without a query gives the most recently written items first."""

    def __init__(
        self,
        database: Database,
        deserializer: Deserializer | None,
        index: IndexConfig | None,
        ttl: TTLConfig | None,
    ) -> None:
        super().__init__(index, ttl)
        self.database = database
        self._items = Items(database, self._omit_expired)
        self._nearest = self._index and Nearest(self._items, self._index)
        self._deserializer = deserializer
        self._serde = JsonPlusSerializer()

    def setup(self) -> None:
        """Create the table now. Otherwise the first use creates it."""
        self.database.setup()

    def close(self) -> None:
        """Stop the sweeper, and close the connections that this store opened itself."""
        BuiltinStore.stop_ttl_sweeper(self)
        self.database.close()

    def import_items(self, items: Iterable[StoredItem]) -> None:
        """Write items as they are, in one transaction, replacing any at the same addresses."""
        rows = [
            Row(
                to_path(item.namespace),
                to_text(item.key),
                to_time(item.created_at),
                to_time(item.updated_at),
                None if item.ttl is None else round(item.ttl * 60e6),
                None if item.expires_at is None else to_time(item.expires_at),
                *self._encode(item.namespace, item.key, item.value),
                *vector_columns(b"".join(map(pack, item.vectors))),
            )
            for item in items
        ]
        self._items.write({row[:2]: row for row in rows}, as_given=True)

    def export_items(self) -> Iterator[StoredItem]:
        """Give every item, expired or not, without starting its time to live again."""
        for row in self._items.everything():
            item = _readable(*self._decode(Item, [row]))
            yield StoredItem(
                **{name: getattr(item, name) for name in Item.__slots__},
                ttl=None if row.ttl is None else row.ttl / 60e6,
                expires_at=None if row.expires_at is None else from_time(row.expires_at),
                vectors=unpack(row.vectors or b""),
            )

    def _batch_key(self) -> Hashable:
        if not self.database.follows_context:
            return None
        return frozenset((variable, id(value)) for variable, value in copy_context().items())

    async def _aapply(self, ops: Iterable[Op], vectors: Vectors) -> list[Result]:
        return await self._call(self._apply, list(ops), vectors)

    def _apply(self, ops: Iterable[Op], vectors: Vectors) -> list[Result]:
        results: list[Result] = []
        gets: list[tuple[int, Address, bool]] = []
        writes: dict[Address, Row | None] = {}
        refreshed: list[Found] = []
        for n, op in enumerate(ops):
            results.append(None)
            if isinstance(op, GetOp):
                gets.append((n, _address(op), op.refresh_ttl))
            elif isinstance(op, PutOp):
                address = _address(op)
                writes[address] = self._row(address, op, vectors.get(n))
            elif isinstance(op, SearchOp):
                hits = self._search(op, vectors.get(n))
                results[n] = [item for _, item in hits]
                refreshed += [row for row, _ in hits if op.refresh_ttl]
            elif isinstance(op, ListNamespacesOp):
                results[n] = self._list(op)
            else:
                raise unknown(op)
        if gets:
            found = self._items.fetch({address for _, address, _ in gets})
            present = [get for get in gets if get[1] in found]
            rows = [found[address] for _, address, _ in present]
            for (n, _, refresh), row, item in zip(present, rows, self._decode(Item, rows)):
                results[n] = _readable(item)
                if refresh:
                    refreshed.append(row)
        if expiring := {row[:2] for row in refreshed if row.ttl is not None}:
            self._items.renew(expiring)
        if writes:
            self._items.write(writes)
        return results

    def _search(self, op: SearchOp, query: bytes | None) -> list[tuple[Found, SearchItem]]:
        start, stop = page(op)
        # The database only rules rows out. The filter itself is applied here, as in every store.
        required = islice(required_values(op.filter) if op.filter else (), _MOST_NARROWING)
        narrowed = self._items.containing([self._serde.dumps_typed(part)[1] for part in required])
        path, size = to_path(op.namespace_prefix), 2 * stop if op.filter else stop
        pages: Iterator[dict[Found, float] | list[Found]]
        if query and self._nearest:
            pages = self._nearest.search(query, path, narrowed, size)
        # The offset counts only readable items, so the database may skip only plain ones.
        elif start and not (op.filter or self._deserializer) and self._items.are_plain(path, start):
            pages = self._items.newest(path, narrowed, start, stop - start)
            start, stop = 0, stop - start
        else:
            pages = self._items.newest(path, narrowed, 0, size)
        hits: Iterator[tuple[Found, SearchItem]] = chain.from_iterable(map(self._hits, pages))
        if op.filter:
            passes = matcher(op.filter)
            hits = (hit for hit in hits if passes(hit[1].value))
        return list(islice(hits, start, stop))

    def _hits(self, rows: dict[Found, float] | list[Found]) -> Iterator[tuple[Found, SearchItem]]:
        for row, item in zip(rows, self._decode(SearchItem, rows)):
            if isinstance(item, SerializationError):
                if row.is_plain() and not self._deserializer:  # The database is damaged.
                    raise item
                _log.warning("A search has left out an item. %s", item)
                continue
            item.score = rows[row] if isinstance(rows, dict) else None
            yield row, item

    def _list(self, op: ListNamespacesOp) -> list[Namespace]:
        start, stop = page(op)
        path = to_path(literal_prefix(op))
        suffixes = [labels for kind, labels in op.match_conditions or () if kind == "suffix"]
        ending = to_path(suffixes[0]) if suffixes else ""
        names: dict[Namespace, None] = {}
        after, size = "", max(stop, 1)
        while len(names) < stop:
            paths = self._items.paths(path, ending, after, size)
            names |= dict.fromkeys(listed(op, map(from_path, paths)))
            if len(paths) < size or () in names:
                break
            # Whatever else lies under the last name would only give that name again.
            cut = from_path(paths[-1])[: op.max_depth]
            done = op.max_depth is not None and len(cut) == op.max_depth and cut in names
            after, size = past(to_path(cut)) if done else paths[-1] + "\x01", 2 * size
        return list(names)[start:stop]

    def _sweep(self) -> int:
        return self._items.sweep()

    def _row(self, address: Address, op: PutOp, vectors: bytes | None) -> Row | None:
        if op.value is None:
            return None
        dims = (self.index_config or {}).get("dims")
        if vectors and dims and dimensions(vectors) != dims:
            raise ValueError(
                f"The embedding of {op.key!r} has {dimensions(vectors)} dimensions, but the "
                f"store's index has dims={dims}."
            )
        moment, seconds = now(), lifetime(op)
        ttl = None if seconds is None else round(seconds * 1e6)
        expiry = None if ttl is None else moment + ttl
        encoded = self._encode(op.namespace, op.key, fields(op))
        return Row(
            address[0], address[1], moment, moment, ttl, expiry, *encoded, *vector_columns(vectors)
        )

    def _encode(self, namespace: Namespace, key: str, value: Any) -> tuple[str, bytes]:
        check_length(namespace, key)
        try:
            return self._serde.dumps_typed(value)
        except SerializationError as error:
            raise unstorable(namespace, key, error) from error

    def _decode(
        self, kind: type[ItemT], rows: Collection[Found | Row]
    ) -> list[ItemT | SerializationError]:
        """Give the item of each row, or the reason that it cannot be read."""
        try:
            if self._deserializer:
                values = [self._deserializer(row.value) for row in rows]
            else:
                values = self._serde.loads_many([(row.format, row.value) for row in rows])
        except SerializationError as error:
            if len(rows) > 1:  # One by one, to name the item at fault.
                return [item for row in rows for item in self._decode(kind, [row])]
            (row,) = rows
            address = f"{from_text(row.key)!r} in {from_path(row.namespace)!r}"
            unreadable = SerializationError(
                f"The item {address} cannot be read. {error} It is still stored: run code that "
                "can read it, put another value in its place, or delete it."
            )
            unreadable.__cause__ = error
            return [unreadable]
        return [
            make(
                kind,
                from_path(row.namespace),
                from_text(row.key),
                value,
                created_at := from_time(row.created_at),
                created_at if row.updated_at == row.created_at else from_time(row.updated_at),
            )
            for row, value in zip(rows, values)
        ]


class AwaitedUpkeep(SqlStore):
    """Makes the methods that have no ``a`` form awaitable, as async programs expect."""

    async def setup(self) -> None:  # type: ignore[override]
        """Create the table now. Otherwise the first use creates it."""
        await self._call(super().setup)

    async def sweep_ttl(self) -> int:  # type: ignore[override]
        """Delete the items that have expired, and give their number."""
        return await self._call(super().sweep_ttl)

    async def start_ttl_sweeper(  # type: ignore[override]
        self, sweep_interval_minutes: float | None = None
    ) -> Future[None]:
        """Sweep in a background thread from now on. The future ends with it, or cancels it."""
        return super().start_ttl_sweeper(sweep_interval_minutes)

    async def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:  # type: ignore[override]
        """Stop the sweeper, and tell whether it ended within ``timeout`` seconds."""
        return await self._call(super().stop_ttl_sweeper, timeout)


def _readable(item: Item | SerializationError) -> Item:
    if isinstance(item, SerializationError):
        raise item
    return item


def _address(op: GetOp | PutOp) -> Address:
    return to_path(op.namespace), to_text(str(op.key))
