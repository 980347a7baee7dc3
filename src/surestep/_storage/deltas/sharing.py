"""Lets the checkpoints of a history share their parts, for a reader who will change none of them.

Neighbouring states have nearly all their parts in common. Shared parts are decoded once, and many
states take little more memory than one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from surestep._storage.deltas.codec import Codec
from surestep._storage.deltas.parts import RECORD, Builders, SplitValue
from surestep._storage.deltas.trees import Joiner, Tree, Trees
from surestep._storage.rows import Piece, unpack_refs

V = TypeVar("V")


class Neighbours(Generic[V]):
    """A cache of what has been used for the present state, and for the state before it."""

    def __init__(self) -> None:
        self._present: dict[int, V] = {}
        self._before: dict[int, V] = {}

    def next_state(self) -> None:
        self._before, self._present = self._present, {}

    def get(self, key: int, make: Callable[..., V], *args: Any) -> V:
        found = self._present[key] = self._present.get(key) or self._before.get(key) or make(*args)
        return found


_shared: ContextVar[Neighbours[list[Any]] | None] = ContextVar("shared_parts", default=None)


@contextmanager
def sharing_parts() -> Iterator[None]:
    token = _shared.set(Neighbours())
    try:
        yield
    finally:
        _shared.reset(token)


def begin_checkpoint() -> None:
    if shared := _shared.get():
        shared.next_state()


def new_joiner(codec: Codec, builders: Builders) -> Joiner:
    shared = _shared.get()
    return _SharingJoiner(codec, builders, shared) if shared else Joiner(codec, builders)


class _SharingJoiner(Joiner):
    def __init__(self, codec: Codec, builders: Builders, shared: Neighbours[list[Any]]) -> None:
        super().__init__(codec, builders)
        self._shared = shared

    def join(self, split: SplitValue, trees: Trees) -> Any:
        if split.kind == RECORD:  # The hooks of the record's class may change its parts.
            return Joiner(self._codec, self._builders).join(split, trees)
        return super().join(split, trees)

    def parts(self, tree: Tree) -> list[Any]:
        parts: list[Any] = []
        for leaf in tree.leaves:
            parts += self._shared.get(leaf.id, self._load, leaf, tree)
        return parts

    def _load(self, leaf: Piece, tree: Tree) -> Any:
        content = self._codec.loads((leaf.format, leaf.data))
        if not leaf.refs:
            return content
        return [self.join(SplitValue.read(content, iter(unpack_refs(leaf.refs))), tree.inner)]
