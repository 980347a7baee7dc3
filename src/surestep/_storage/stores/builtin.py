"""The logic that the built-in stores share. Each adds only a place to keep its items.

A batch is embedded, then applied. Its reads see the store as it was before its writes, and a
batch that fails has written nothing.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from itertools import takewhile
from typing import Any

from surestep._storage.protocols.embeddings import IndexConfig
from surestep._storage.protocols.operations import (
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchOp,
    is_wildcard,
)
from surestep._storage.protocols.store import BaseStore, TTLConfig
from surestep._storage.stores.sweeper import Sweeper
from surestep._storage.stores.vectors import Index, Texts
from surestep.errors import SerializationError

Namespace = tuple[str, ...]
Vectors = Mapping[int, bytes]
"""The packed vectors of a batch's operations, by position in the batch."""

_LONGEST_TTL = 1000 * 365 * 24 * 60


class BuiltinStore(BaseStore):
    """A store with filters, expiry and search by meaning, for sync and async callers."""

    supports_ttl = True

    def __init__(self, index: IndexConfig | None, ttl: TTLConfig | None) -> None:
        super().__init__()
        self.index_config = index
        self.ttl_config = ttl
        self._index = Index(index) if index else None
        self.embeddings = self._index.model if self._index else None
        self._omit_expired = (ttl or {}).get("omit_expired", True)
        self._sweeper: Sweeper | None = None

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Apply operations atomically. Reads see the store as it was before the writes."""
        if self._index is None:
            return self._apply(ops, {})
        texts = Texts(self._index, ops := list(ops))
        return self._apply(ops, texts.assign(self._index.embed(texts.documents, texts.queries)))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """The async form of `batch`."""
        if self._index is None:
            return await self._aapply(ops, {})
        texts = Texts(self._index, ops := list(ops))
        vectors = await self._index.aembed(texts.documents, texts.queries)
        return await self._aapply(ops, texts.assign(vectors))

    def sweep_ttl(self) -> int:
        """Delete the items that have expired, and return their number."""
        return self._sweep()

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Start sweeping in a background thread. Cancel the returned future to stop."""
        if self._sweeper is None or not self._sweeper.running:
            configured = (self.ttl_config or {}).get("sweep_interval_minutes")
            self._sweeper = Sweeper(self._sweep, sweep_interval_minutes or configured or 5)
        return self._sweeper.finished

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and tell whether it ended within ``timeout`` seconds."""
        return self._sweeper is None or self._sweeper.stop(timeout)

    @abstractmethod
    def _apply(self, ops: Iterable[Op], vectors: Vectors) -> list[Result]:
        """Carry out a batch whose texts have been embedded."""

    @abstractmethod
    async def _aapply(self, ops: Iterable[Op], vectors: Vectors) -> list[Result]:
        """Call `_apply` without blocking the event loop."""

    @abstractmethod
    def _sweep(self) -> int: ...


def unknown(op: Any) -> ValueError:
    """Return the error for a batch item that is not an operation."""
    return ValueError(f"Unknown operation type: {type(op).__name__}, in a store's batch.")


def unstorable(namespace: Namespace, key: str, reason: object) -> SerializationError:
    """The error for a value that cannot be kept."""
    return SerializationError(f"The item {key!r} in {namespace!r} was not stored. {reason}")


def fields(op: PutOp) -> dict[str, Any]:
    """Return the value of a put as a dict."""
    if type(op.value) is dict:
        return op.value
    try:
        return dict(op.value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        reason = f"Its value is of type {type(op.value).__name__}: wrap it in a dict."
        raise unstorable(op.namespace, op.key, reason) from None


def lifetime(op: PutOp) -> float | None:
    """Return the time to live of a put's item in seconds."""
    if op.ttl is None:
        return None
    if not isinstance(op.ttl, int | float) or not abs(op.ttl) <= _LONGEST_TTL:
        raise ValueError(
            f"The ttl of {op.key!r} is {op.ttl!r}. Give a number of minutes, up to a thousand "
            "years, or None for no limit."
        )
    return op.ttl * 60.0


def page(op: SearchOp | ListNamespacesOp) -> tuple[int, int]:
    """Return the start and the end of the results that an operation asks for."""
    limit = 1 << 40 if op.limit is None else op.limit
    if limit < 0 or op.offset < 0:
        raise ValueError(f"limit and offset cannot be negative; got {limit} and {op.offset}.")
    return min(op.offset, 1 << 40), min(op.offset + limit, 1 << 40)


def literal_prefix(op: ListNamespacesOp) -> Namespace:
    """Return the labels with which every namespace in a listing must begin."""
    for kind, path in op.match_conditions or ():
        if kind == "prefix":
            return tuple(takewhile(lambda label: not is_wildcard(label), path))
    return ()


def listed(op: ListNamespacesOp, namespaces: Iterable[Namespace]) -> Iterator[Namespace]:
    """Yield, in order, the namespaces that meet a listing's conditions, cut to its depth."""
    for condition in op.match_conditions or ():
        namespaces = _meeting(condition, namespaces)
    if op.max_depth is None:
        return iter(namespaces)
    return iter(dict.fromkeys(namespace[: op.max_depth] for namespace in namespaces))


def _meeting(condition: MatchCondition, namespaces: Iterable[Namespace]) -> list[Namespace]:
    kind, path = condition
    if kind not in ("prefix", "suffix"):
        raise ValueError(f"Unsupported match type: {kind!r}. Use 'prefix' or 'suffix'.")
    found = [namespace for namespace in namespaces if len(namespace) >= len(path)]
    for place, label in enumerate(path, 0 if kind == "prefix" else -len(path)):
        if not is_wildcard(label):
            found = [namespace for namespace in found if namespace[place] == label]
    return found
