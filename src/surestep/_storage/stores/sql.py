"""The store over a SQL database, which is the same on SQLite and Postgres."""

import logging
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from itertools import chain, islice
from typing import Any, ClassVar

from surestep._storage.protocols.batching import GatheringStore
from surestep._storage.protocols.embeddings import IndexConfig
from surestep._storage.protocols.items import Item, SearchItem
from surestep._storage.protocols.operations import (
    GetOp,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchOp,
)
from surestep._storage.protocols.store import TTLConfig
from surestep._storage.sql import Connected, Database
from surestep._storage.stores.builtin import (
    BuiltinStore,
    Namespace,
    Vectors,
    fields,
    lifetime,
    page,
    unknown,
)
from surestep._storage.stores.codec import Codec, UnloadableItemError
from surestep._storage.stores.filters import matcher
from surestep._storage.stores.narrowing import narrowing
from surestep._storage.stores.nearest import Nearest, Scored, Search
from surestep._storage.stores.queries import Items, now
from surestep._storage.stores.table import (
    Address,
    Found,
    Row,
    StoredItem,
    check_length,
    from_time,
    to_path,
    to_text,
    to_time,
)
from surestep._storage.stores.vectors import dimensions, pack, unpack

_log = logging.getLogger("surestep.store")

Hit = tuple[Found, SearchItem]


class SqlStore(BuiltinStore, GatheringStore, Connected):
    """A store in a SQL database. A search without a query returns the newest writes first."""

    _ITEMS: ClassVar[type[Items]] = Items

    def __init__(
        self, database: Database, codec: Codec, index: IndexConfig | None, ttl: TTLConfig | None
    ) -> None:
        super().__init__(index, ttl)
        self.database = database
        self.serde = codec.serde
        self._codec = codec
        self._items = self._ITEMS(database, self._omit_expired)
        self._nearest: Search | None = None
        if self._index:
            self._nearest = Nearest(self._items, self._index, codec).search
        # A statement that renews as it reads would fail on a replica, even if nothing expires.
        self._reads_renew = (ttl or {}).get("default_ttl") is not None

    def setup(self) -> None:
        """Create the tables now. Otherwise the first use creates them."""
        self._setup()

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
                *self._encode(
                    item.namespace, item.key, item.value, b"".join(map(pack, item.vectors))
                ),
            )
            for item in items
        ]
        self._items.write({row[:2]: row for row in rows}, as_given=True)

    def export_items(self) -> Iterator[StoredItem]:
        """Yield every item, expired or not, without starting its time to live again."""
        for row in self._items.everything():
            item = _readable(*self._codec.items(Item, [row]))
            yield StoredItem(
                **{name: getattr(item, name) for name in Item.__slots__},
                ttl=None if row.ttl is None else row.ttl / 60e6,
                expires_at=None if row.expires_at is None else from_time(row.expires_at),
                vectors=unpack(self._codec.vectors(row[:2], row.vectors)),
            )

    def reencrypt_items(self) -> int:
        """Encrypt every item with the present key of ``serde``, and give the number of items.

        Other processes may use the store meanwhile. Times and expiry stay as they are.

        Raises:
            SerializationError: None of the keys opens an item. A later call can finish the work.
        """
        if not self._codec.encrypts:
            raise ValueError("The store has no key. Give it an EncryptedSerializer as `serde`.")
        return self._items.rewrite(self._codec.rewritten)

    def _setup(self) -> None:
        self._items.setup()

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
                results[n] = self._items.namespaces(op)
            else:
                raise unknown(op)
        if gets:
            renew = self._reads_renew and all(refresh for _, _, refresh in gets)
            found = self._items.fetch({address for _, address, _ in gets}, renew=renew)
            present = [get for get in gets if get[1] in found]
            rows = [found[address] for _, address, _ in present]
            for (n, _, refresh), row, item in zip(present, rows, self._codec.items(Item, rows)):
                results[n] = _readable(item)
                if refresh:
                    refreshed.append(row)
        if expiring := {row[:2] for row in refreshed if row.ttl is not None}:
            self._items.renew(expiring)
        if writes:
            self._items.write(writes)
        return results

    def _search(self, op: SearchOp, query: bytes | None) -> list[Hit]:
        start, stop = page(op)
        path, size = to_path(op.namespace_prefix), 2 * stop if op.filter else stop
        # The database only rules rows out. The filter itself is applied here, as in every store.
        narrowed = narrowing(op.filter, self._items.syntax)
        if start == stop:
            return []
        if query and self._nearest:
            hits = list(islice(self._passing(op, self._nearest(query, path, narrowed, size)), stop))
            # With an approximate index, a later page may hold a nearer item than an earlier page.
            return sorted(hits, key=lambda hit: hit[1].score or 0.0, reverse=True)[start:]
        # The offset counts only readable items, so the database may skip only plain JSON.
        if start and not op.filter and self._codec.reads_plain_json:
            rows = self._items.newest_after(path, start, stop - start)
            if rows is not None and len(hits := list(self._hits(rows))) == len(rows):
                return hits
        renew = self._reads_renew and op.refresh_ttl and not (start or op.filter)
        pages = self._items.newest(path, narrowed, size, renew=renew)
        return list(islice(self._passing(op, pages), start, stop))

    def _passing(self, op: SearchOp, pages: Iterable[Scored | list[Found]]) -> Iterator[Hit]:
        hits = chain.from_iterable(map(self._hits, pages))
        if not op.filter:
            return hits
        passes = matcher(op.filter)
        return (hit for hit in hits if passes(hit[1].value))

    def _hits(self, rows: Scored | list[Found]) -> Iterator[Hit]:
        for row, item in zip(rows, self._codec.items(SearchItem, rows)):
            if isinstance(item, UnloadableItemError):
                _log.warning("A search has left out an item. %s", item)
                continue
            item.score = rows[row] if isinstance(rows, dict) else None
            yield row, item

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
        encoded = self._encode(op.namespace, op.key, fields(op), vectors)
        return Row(address[0], address[1], moment, moment, ttl, expiry, *encoded)

    def _encode(
        self, namespace: Namespace, key: str, value: Any, vectors: bytes | None
    ) -> tuple[str, bytes, int | None, bytes | None]:
        """Return the last four columns of a row."""
        check_length(namespace, key)
        columns = self._codec.value_columns(namespace, key, value)
        return columns + self._codec.vector_columns(vectors)


class AwaitedUpkeep(SqlStore):
    """Makes the methods that have no ``a`` form awaitable, as async programs expect."""

    @property
    def conn(self) -> Any:
        """The connection or pool that was given or, from a string, an async connection."""
        return self.database.async_connection

    async def setup(self) -> None:  # type: ignore[override]
        """Create the tables now. Otherwise the first use creates them."""
        await self._call(super().setup)

    async def sweep_ttl(self) -> int:  # type: ignore[override]
        """Delete the items that have expired, and return their number."""
        return await self._call(super().sweep_ttl)

    async def start_ttl_sweeper(  # type: ignore[override]
        self, sweep_interval_minutes: float | None = None
    ) -> Future[None]:
        """Start sweeping in a background thread. Cancel the returned future to stop."""
        return super().start_ttl_sweeper(sweep_interval_minutes)

    async def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:  # type: ignore[override]
        """Stop the sweeper, and tell whether it ended within ``timeout`` seconds."""
        return await self._call(super().stop_ttl_sweeper, timeout)


def _readable(item: Item | UnloadableItemError) -> Item:
    if isinstance(item, UnloadableItemError):
        raise item
    return item


def _address(op: GetOp | PutOp) -> Address:
    return to_path(op.namespace), to_text(str(op.key))
