"""Splits large values into pieces, so that what they have in common is stored once.

A list is cut into *batches* of items: a large item is a batch by itself, and small ones are
cut where their content says. Runs of batches are gathered into *groups*, and runs of groups
into higher groups, again cut by content. So two lists that share a stretch of items share its
pieces, wherever it lies in each, and one changed item costs one path through the tree. Dicts,
sets and long strings are lists of their parts, and a large container inside another is split too.

What is left over, a few ids and a few small items, is the value's `Outline`. It is stored with
the checkpoint. Equal pieces are recognized in memory only: a stored digest would
let a reader of an encrypted database test guesses.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from surestep.checkpoint._codec import Codec
from surestep.checkpoint._rows import CheckpointRow, Piece, pack_refs, unique_number
from surestep.types import Command, Overwrite

if TYPE_CHECKING:
    from surestep.checkpoint._trees import Trees

SMALL = 512
"""Plain data that weighs less than this is stored in place. Also the mean size of a batch."""
_LARGE = 8192  # From this weight up, an item is split in its turn.
_OPAQUE = 2048  # The weight of anything that is not plain data.
_MAX_DEPTH = 8
SCALARS = frozenset({int, float, bool, type(None)})
_CONTAINERS = frozenset({list, dict, tuple})
_WRAPPERS = frozenset({Overwrite, Command})  # They often carry a whole list.
GROUP = ""
"""The format of a group, which has refs and no data."""
Likeness = tuple[bytes, str, bytes]
"""A piece's refs, format and plaintext."""


def weigh(value: Any, limit: int = SMALL) -> int:
    """Estimate a value's size in bytes, giving up at ``limit``."""
    weight = 0
    todo = [value]
    for item in todo:
        kind = type(item)
        if kind is str:
            weight += len(item) + 4
        elif kind in _CONTAINERS:
            weight += 8
            if weight + 4 * (len(item) + len(todo)) >= 2 * limit:
                return limit
            todo += item
            if kind is dict:
                todo += item.values()
        elif kind in SCALARS:
            weight += 8
        else:
            weight += _OPAQUE
            if weight >= limit:
                return limit
            if kind in _WRAPPERS:
                todo += _take_apart(item)[1]
    return weight


class Outline(NamedTuple):
    """A split value: its parts are those of the pieces in ``levels``, then ``tail``."""

    kind: str
    levels: list[list[int]]
    """Ids not yet in a group: of batches, of groups, of groups of groups, and so on."""
    tail: list[Any]
    covered: int
    """How many parts the pieces hold."""

    def refs(self) -> list[int]:
        return [ref for level in reversed(self.levels) for ref in level]

    def detached(self) -> Outline:
        """Return an outline that later changes to the value cannot reach."""
        if not self.tail:
            return self
        # Version 2 keeps no shared references, which no serializer would keep either.
        tail = marshal.loads(marshal.dumps(self.tail, 2))
        return Outline(self.kind, self.levels, tail, self.covered)

    def describe(self) -> list[Any]:
        """Return, as plain data, what must be stored beside `refs`."""
        return [self.kind, [len(level) for level in self.levels], self.tail]


Outlines = dict[Any, Outline]


def _slices(text: str) -> Iterator[str]:
    """Cut at places that stay put as the text grows, without making many pieces of a long one."""
    start = 0
    for size in (65536, 1024):
        while len(text) - start >= size:
            yield text[start : start + size]
            start += size
    yield text[start:]


def _take_apart(value: Any) -> tuple[str, Sequence[Any]]:
    kind = type(value)
    if kind is list or kind is tuple:
        return kind.__name__, value
    if kind is dict:
        return "dict", list(chain.from_iterable(value.items()))
    if kind is set and set(map(type, value)) in ({str}, {int}):
        return "set", sorted(value)
    if kind is str and len(value) >= _LARGE:
        return "text", list(_slices(value))
    if kind is Overwrite:
        return "overwrite", [value.value]
    if kind is Command:
        return "command", [value.graph, value.update, value.resume, value.goto]
    return "one", [value]


Builders = Mapping[str, Callable[[list[Any]], Any]]
BUILDERS: Builders = {
    "list": lambda parts: parts,
    "tuple": tuple,
    "dict": lambda parts: dict(zip(parts[::2], parts[1::2])),
    "set": set,
    "text": "".join,
    "overwrite": lambda parts: Overwrite(*parts),
    "command": lambda parts: Command(**dict(zip(("graph", "update", "resume", "goto"), parts))),
    "one": lambda parts: parts[0],
}


class Splitter:
    """Splits the values of one thread, reusing the pieces that it has made or been shown."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._shown: dict[Likeness, int] = {}
        # By digest, since a long run may make far more than fits in memory.
        self._made: dict[tuple[bytes, str, bytes], int] = {}
        self._known: set[int] = set()
        self._loaded: dict[str, tuple[str, Outlines]] = {}
        self.unsaved: list[Piece] = []

    def learn(self, row: CheckpointRow, trees: Trees, outlines: Outlines) -> None:
        """Take note of a stored checkpoint's pieces, and of its outlines if they may be reused."""
        reusable = True
        for ref, tree in trees.items():
            if ref not in self._known:
                if index := tree.index(self._codec):
                    self._shown.update(index)
                    self._known.add(ref)
                else:
                    reusable = False
        if reusable and outlines:
            detached = {key: outline.detached() for key, outline in outlines.items()}
            self._loaded[row.ns] = row.checkpoint_id, detached

    def outlines_at(self, ns: str, checkpoint_id: str) -> Outlines:
        """Return a checkpoint's outlines, if it is the last of its namespace to be learnt."""
        id, outlines = self._loaded.pop(ns, (None, {}))
        return outlines if id == checkpoint_id else {}

    def split(
        self, value: Any, base: Outline | None = None, kept: int = 0, depth: int = 0
    ) -> Outline:
        """Split a value, of which the first ``kept`` items are as they were in ``base``.

        The outline's tail shares its items with the value, until it is `Outline.detached`.
        """
        kind, parts = _take_apart(value)
        levels: list[list[int]] = []
        start = 0
        if base and kind == base.kind == "list" and kept >= base.covered:
            levels, start = [level.copy() for level in base.levels], base.covered
        batch: list[Any] = []
        size = 0
        for part in parts[start:]:
            weight = weigh(part, _LARGE)
            if weight < SMALL:
                batch.append(part)
                size += weight
                if size < 4 * SMALL and crc32(marshal.dumps(part, 2)) % SMALL >= weight:
                    continue
            if batch:
                self._push(levels, self._piece(b"", batch, self._codec.fingerprint(batch)))
                batch, size = [], 0
            if weight >= SMALL:
                deeper = depth + 1 if kind != "text" else _MAX_DEPTH
                self._push(levels, self._large_item(part, weight, deeper))
        return Outline(kind, levels, batch, len(parts) - len(batch))

    def _large_item(self, item: Any, weight: int, depth: int) -> int:
        kind = type(item)
        divisible = depth < _MAX_DEPTH and (
            kind in _CONTAINERS or kind in _WRAPPERS or (kind is str and len(item) >= _LARGE)
        )
        if not divisible or weight < _LARGE:
            encoded = self._codec.fingerprint([item])
            if not divisible or len(encoded[1]) < _LARGE:
                return self._piece(b"", [item], encoded)
        outline = self.split(item, depth=depth)
        content = outline.describe() if outline.levels else [item]
        return self._piece(pack_refs(outline.refs()), content, self._codec.fingerprint(content))

    def _push(self, levels: list[list[int]], ref: int) -> None:
        for level in levels:
            level.append(ref)
            # Ids are consecutive numbers, so they are hashed to choose one in eight.
            if len(level) < 4 or (len(level) < 32 and crc32(ref.to_bytes(8)) % 8):
                return
            ref = self._piece(pack_refs(level), None, (GROUP, b""))
            level.clear()
        levels.append([ref])

    def _piece(self, refs: bytes, content: Any, encoded: tuple[str, bytes]) -> int:
        if (number := self._shown.get((refs, *encoded))) is not None:
            return number
        key = refs, encoded[0], sha256(encoded[1]).digest()
        number = self._made.get(key)
        if number is None:
            if content is not None:
                encoded = self._codec.conceal(content, encoded)
            number = unique_number()
            # In this order, another OS thread that finds the id will also save the piece.
            self.unsaved.append(Piece(number, refs, *encoded))
            self._made[key] = number
            self._known.add(number)
        return number
