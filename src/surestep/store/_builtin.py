"""The logic that the built-in stores share. Each adds only a place to keep its items.

A batch is embedded, then applied. Its reads see the store as it was before its writes, and a
batch that fails has written nothing.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from surestep.errors import SerializationError
from surestep.store._vectors import Index, Texts
from surestep.store.base import (
    BaseStore,
    IndexConfig,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchOp,
    TTLConfig,
)

Vectors = Mapping[int, bytes]
"""The packed vectors of a batch's operations, by their place in it."""

_LONGEST_TTL = 1000 * 365 * 24 * 60


class BuiltinStore(BaseStore):
    """A store with filters, expiry and search by meaning, for sync and async callers."""

    supports_ttl = True

    def __init__(self, index: IndexConfig | None, ttl: TTLConfig | None) -> None:
        self.index_config = index
        self.ttl_config = ttl
        self._index = Index(index) if index else None
        self.embeddings = self._index.model if self._index else None
        self._omit_expired = (ttl or {}).get("omit_expired", True)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Carry out operations as one. Reads see the store as it was before the writes."""
        if self._index is None:
            return self._apply(ops, {})
        texts = Texts(self._index, ops := list(ops))
        return self._apply(ops, texts.assign(self._index.embed(texts.documents, texts.queries)))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """The async form of `batch`."""
        ops, vectors = list(ops), {}
        if self._index is not None:
            texts = Texts(self._index, ops)
            vectors = texts.assign(await self._index.aembed(texts.documents, texts.queries))
        return await self._aapply(ops, vectors)

    @abstractmethod
    def _apply(self, ops: Iterable[Op], vectors: Vectors) -> list[Result]:
        """Carry out a batch whose texts have been embedded."""

    @abstractmethod
    async def _aapply(self, ops: Sequence[Op], vectors: Vectors) -> list[Result]:
        """Call `_apply` without blocking the event loop."""


def unknown(op: Any) -> ValueError:
    """The error for something in a batch that is no operation."""
    return ValueError(f"Unknown operation type: {type(op).__name__}, in a store's batch.")


def unstorable(op: PutOp, reason: object) -> SerializationError:
    """The error for a value that cannot be kept."""
    return SerializationError(f"Cannot store {op.key!r} in {op.namespace!r}: {reason}")


def fields(op: PutOp) -> dict[str, Any]:
    """Give the value of a put as a dict."""
    if type(op.value) is dict:
        return op.value
    try:
        return dict(op.value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        kind = type(op.value).__name__
        raise unstorable(op, f"its value is a {kind}. Wrap it in a dict.") from None


def lifetime(op: PutOp) -> float | None:
    """Give the life of a put's item in seconds."""
    if op.ttl is None:
        return None
    if not isinstance(op.ttl, int | float) or not abs(op.ttl) <= _LONGEST_TTL:
        raise ValueError(
            f"The ttl of {op.key!r} is {op.ttl!r}. Give a number of minutes, up to a thousand "
            "years, or None for no limit."
        )
    return op.ttl * 60


def page(op: SearchOp | ListNamespacesOp) -> slice:
    """Give the part of the results that an operation asks for."""
    if op.limit < 0 or op.offset < 0:
        raise ValueError(f"limit and offset cannot be negative; got {op.limit} and {op.offset}.")
    return slice(op.offset, op.offset + op.limit)


def listing(op: ListNamespacesOp, namespaces: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Answer a listing, from namespaces that hold items."""
    for condition in op.match_conditions or ():
        namespaces = _meeting(condition, namespaces)
    if op.max_depth is not None:
        namespaces = {namespace[: op.max_depth] for namespace in namespaces}
    return sorted(namespaces)[page(op)]


def _meeting(
    condition: MatchCondition, namespaces: Iterable[tuple[str, ...]]
) -> list[tuple[str, ...]]:
    kind, path = condition
    if kind not in ("prefix", "suffix"):
        raise ValueError(f"Unsupported match type: {kind!r}. Use 'prefix' or 'suffix'.")
    found = [namespace for namespace in namespaces if len(namespace) >= len(path)]
    for place, label in enumerate(path, 0 if kind == "prefix" else -len(path)):
        if label != "*":
            found = [namespace for namespace in found if namespace[place] == label]
    return found
