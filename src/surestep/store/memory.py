"""A store that lives as long as its process."""

import threading
from collections.abc import Iterable, Sequence
from copy import deepcopy
from datetime import UTC, datetime
from typing import Any

from attrs import define

from surestep.store._builtin import (
    BuiltinStore,
    Vectors,
    fields,
    listing,
    page,
    unknown,
)
from surestep.store._filters import matcher
from surestep.store._vectors import rank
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

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})


@define
class _Record:
    namespace: tuple[str, ...]
    key: str
    value: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    vectors: bytes | None


class InMemoryStore(BuiltinStore):
    """Keeps copies of values in memory. A search without a query gives the oldest items first."""

    def __init__(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        super().__init__(index, ttl)
        self._data: dict[tuple[str, ...], dict[str, _Record]] = {}
        self._lock = threading.RLock()

    async def _aapply(self, ops: Sequence[Op], vectors: Vectors) -> list[Result]:
        return self._apply(ops, vectors)

    def _apply(self, ops: Iterable[Op], vectors: Vectors) -> list[Result]:
        results: list[Result] = []
        writes = []
        with self._lock:
            for n, op in enumerate(ops):
                if isinstance(op, GetOp):
                    r = self._data.get(op.namespace, {}).get(op.key)
                    results.append(
                        r
                        and Item(
                            value=_copy(r.value),
                            key=r.key,
                            namespace=r.namespace,
                            created_at=r.created_at,
                            updated_at=r.updated_at,
                        )
                    )
                elif isinstance(op, SearchOp):
                    test = matcher(op.filter) if op.filter else None
                    found = [
                        r
                        for ns, rs in self._data.items()
                        if ns[: len(op[0])] == op[0]
                        for r in rs.values()
                        if not test or test(r.value)
                    ]
                    scored = [(r, None) for r in found]
                    if n in vectors:
                        have = [r for r in found if r.vectors]
                        scored = [
                            (have[i], s)
                            for i, s in rank(vectors[n], [r.vectors for r in have], page(op).stop)
                        ] + [(r, None) for r in found if not r.vectors]
                    results.append(
                        [
                            SearchItem(
                                r.namespace, r.key, _copy(r.value), r.created_at, r.updated_at, s
                            )
                            for r, s in scored[page(op)]
                        ]
                    )
                elif isinstance(op, PutOp):
                    writes.append(
                        (op, None if op.value is None else _copy(fields(op)), vectors.get(n))
                    )
                    results.append(None)
                elif isinstance(op, ListNamespacesOp):
                    results.append(listing(op, self._data))
                else:
                    raise unknown(op)
            for op, value, packed in writes:
                records = self._data.setdefault(op.namespace, {})
                now, old = datetime.now(UTC), records.get(op.key)
                if value is not None:
                    records[op.key] = _Record(
                        op.namespace, op.key, value, old.created_at if old else now, now, packed
                    )
                elif old:
                    del records[op.key]
                if not records:
                    del self._data[op.namespace]
        return results


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: part if type(part) in _ATOMS else _copy(part) for key, part in value.items()}
    if kind is list:
        return [part if type(part) in _ATOMS else _copy(part) for part in value]
    return deepcopy(value)
