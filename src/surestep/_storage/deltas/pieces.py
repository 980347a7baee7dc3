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
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from surestep._storage.deltas.codec import Codec
from surestep._storage.deltas.sizing import (
    CONTAINERS,
    SMALL,
    WRAPPERS,
    digest_if_plain,
    unwrap,
    weigh,
)
from surestep._storage.savers.rows import CheckpointRow, Piece, pack_refs, unique_number
from surestep.types import Command, Overwrite

if TYPE_CHECKING:
    from surestep._storage.deltas.trees import Trees

_LARGE = 8192  # From this weight up, an item is split in its turn.
_MANY = 16  # From so many parts, it pays to ask once whether all are plain.
_OPENING = 4  # The parts by which a recent value is found.
_RECENT = 16
_TEXTS = 2**21  # The characters of the strings that a run keeps in order to recognize them.
_MAX_DEPTH = 8
_NOT_SMALL = bytes(SMALL)
GROUP = ""
"""The format of a group, which has refs and no data."""
Likeness = tuple[bytes, str, bytes]
"""A piece's refs, format and plaintext."""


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
_NO_PARTS = Outline("list", [], [], 0)


def _slices(text: str) -> Iterator[str]:
    """Cut at places that stay put as the text grows, without making many pieces of a long one."""
    start = 0
    for size in (65536, 1024):
        while len(text) - start >= size:
            yield text[start : start + size]
            start += size
    yield text[start:]


def _image_if_small(part: Any) -> bytes:
    return marshal.dumps(part, 2) if weigh(part) < SMALL else _NOT_SMALL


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
    if kind in WRAPPERS:
        return kind.__name__.lower(), unwrap(value)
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
        # These spare encoding plain data again.
        self._texts: dict[str, int] = {}
        self._texts_size = 0
        self._batches: dict[bytes, int] = {}
        self._recent: dict[object, tuple[int, bytes | None, Outline]] = {}
        self._known: set[int] = set()
        self._loaded: dict[str, tuple[str, Outlines]] = {}
        self.unsaved: dict[int, Piece] = {}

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
        if not (base and kind == base.kind == "list" and kept >= base.covered):
            base = _NO_PARTS
        rest = parts[base.covered :]
        digest = digest_if_plain(rest) if len(rest) >= _MANY else None
        # A plain value often begins with all of a recent one: a task's write, or its last version.
        opening = (kind, digest_if_plain(parts[:_OPENING])) if digest and not base.covered else None
        if opening and (recent := self._recent.get(opening)):
            count, known, outline = recent
            if known == (digest if count == len(parts) else digest_if_plain(parts[:count])):
                base, rest = outline, parts[outline.covered :]
        levels = [level.copy() for level in base.levels]
        images = map(marshal.dumps, rest, repeat(2)) if digest else map(_image_if_small, rest)
        tail = self._cut(rest, images, levels, _MAX_DEPTH if kind == "text" else depth + 1)
        covered = len(parts) - len(tail)
        if opening:
            if len(self._recent) >= _RECENT:
                self._recent.clear()
            self._recent[opening] = len(parts), digest, Outline(kind, levels, [], covered)
        return Outline(kind, levels, tail, covered)

    def _cut(
        self, parts: Sequence[Any], images: Iterable[bytes], levels: list[list[int]], depth: int
    ) -> list[Any]:
        """Push the parts as pieces, and return the last few, which have not filled a batch."""
        batch: list[Any] = []
        joined = b""
        for part, image in zip(parts, images):
            if (size := len(image)) < SMALL:
                batch.append(part)
                joined += image
                if crc32(image) % SMALL >= size and len(joined) < 4 * SMALL:
                    continue
            if batch:
                self._push(levels, self._batch(batch, joined))
                batch, joined = [], b""
            if size >= SMALL:
                make = self._text if type(part) is str else self._large_item
                self._push(levels, make(part, depth))
        return batch

    def _batch(self, items: list[Any], image: bytes) -> int:
        digest = sha256(image).digest()
        if (number := self._batches.get(digest)) is None:
            encoded = self._codec.fingerprint_plain(items)
            number = self._batches[digest] = self._piece(b"", items, encoded)
        return number

    def _text(self, text: str, depth: int) -> int:
        if (number := self._texts.get(text)) is None:
            self._texts_size += len(text)
            if self._texts_size > _TEXTS:
                self._texts, self._texts_size = {}, len(text)
            number = self._texts[text] = self._large_item(text, depth)
        return number

    def _large_item(self, item: Any, depth: int) -> int:
        kind = type(item)
        divisible = depth < _MAX_DEPTH and (
            kind in CONTAINERS or kind in WRAPPERS or (kind is str and len(item) >= _LARGE)
        )
        if not divisible or weigh(item, _LARGE) < _LARGE:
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
            self.unsaved[number] = Piece(number, refs, *encoded)
            self._made[key] = number
            self._known.add(number)
        return number
