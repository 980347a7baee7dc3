"""Puts split values together again.

A piece never changes, so neither does anything that is worked out from it. A chat's turn finds
nearly all its trees as the turn before left them, and only has to make fresh messages of them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from surestep._storage.deltas.codec import Codec, Encoded
from surestep._storage.deltas.messages import KeptMessages, can_keep
from surestep._storage.deltas.outlines import BUILDERS, GROUP, RECORD, Builders, Outline
from surestep._storage.deltas.recent import Recent
from surestep._storage.deltas.snapshots import Stretch
from surestep._storage.rows import Piece, unpack_refs

_OVERHEAD = 500  # What Python spends on a piece, besides its data.
HEAD = 4
"""The number of parts by which an earlier version of a value is looked up."""

PieceKey = tuple[bytes, str, bytes]


def piece_key(refs: bytes, plaintext: Encoded) -> PieceKey:
    """Return what equal pieces have in common. A run may make more of them than fits in memory."""
    return refs, plaintext[0], sha256(plaintext[1]).digest()


class Tree:
    """A piece, with all the pieces that it leads to."""

    __slots__ = ("_ids", "_stretch", "inner", "leaves", "messages", "pieces", "size")

    def __init__(self, ref: int, pieces: Mapping[int, Piece]) -> None:
        self.pieces: list[Piece] = []
        self.leaves: list[Piece] = []
        """The pieces that hold its parts, in order."""
        self.inner: dict[int, Tree] = {}
        """The trees of parts that are themselves split."""
        self.messages: KeptMessages | None = None
        """Its parts, if they are messages and a run has loaded them."""
        self._grow((ref,), pieces)
        self.size = sum([len(piece.data) + _OVERHEAD for piece in self.pieces])
        self._ids: dict[PieceKey, int] | None = None
        self._stretch: Stretch | None = None

    def _grow(self, refs: Iterable[int], pieces: Mapping[int, Piece]) -> None:
        for ref in refs:
            piece = pieces[ref]
            self.pieces.append(piece)
            if piece.format == GROUP:
                self._grow(unpack_refs(piece.refs), pieces)
                continue
            self.leaves.append(piece)
            for inner in unpack_refs(piece.refs) if piece.refs else ():
                if inner not in self.inner:
                    self.inner[inner] = Tree(inner, pieces)
                    self.pieces += self.inner[inner].pieces

    def ids(self, codec: Codec) -> Mapping[PieceKey, int] | None:
        """Return the pieces' ids by content, or None if one is not encrypted as it should be."""
        if self._ids is None:
            ids = {}
            for number, refs, form, data in self.pieces:
                plaintext = (form, data) if form == GROUP else codec.decrypt(form, data)
                if plaintext is None:
                    return None
                ids[piece_key(refs, plaintext)] = number
            self._ids = ids
        return self._ids

    def stretch(self, codec: Codec) -> Stretch:
        if self._stretch is None:
            # This loads a copy of its own. If a class has gained a field with a random default,
            # the run's copy then differs from it, and is stored with the value that the run saw.
            parts = Joiner(codec).parts(self)
            taken = codec.snapshots.take(parts)
            if codec.is_stock and parts and not self.inner and taken and can_keep(taken):
                self.messages = KeptMessages(parts)
                # Later runs get copies, in which a set may have another order.
                taken = codec.snapshots.take(self.messages.copies())
            self._stretch = Stretch(len(parts), taken)
        return self._stretch


Trees = Mapping[int, Tree]


class RecentTrees(Recent[tuple[str, str], Trees]):
    """The trees last read in each thread and namespace, so that a chat's turn fetches only news.

    It cannot go stale: a tree never changes, and is only looked for when a row names it.
    """

    def forget(self, thread_id: str) -> None:
        self.remove_if(lambda place: place[0] == thread_id)


class Joined(NamedTuple):
    """A value that has been put together."""

    outline: Outline
    trees: Trees
    length: int
    head: list[Any]
    """Its first parts."""


class Joiner:
    """Builds fresh values, and lists them and the split values inside them in `joined`."""

    def __init__(self, codec: Codec, builders: Builders = BUILDERS) -> None:
        self._codec, self._builders = codec, builders
        self.joined: list[Joined] = []

    def join(self, outline: Outline, trees: Trees) -> Any:
        """Build a value, which shares its last parts with the outline's tail."""
        parts: list[Any] = []
        for ref in outline.refs():
            parts += self.parts(trees[ref])
        parts += outline.tail
        self.joined.append(Joined(outline, trees, len(parts), parts[:HEAD]))
        if outline.kind == RECORD:
            return self._codec.join_record(BUILDERS["dict"](parts))
        return self._builders[outline.kind](parts)

    def parts(self, tree: Tree) -> list[Any]:
        if tree.messages:
            return tree.messages.copies()
        parts: list[Any] = []
        contents = self._codec.loads_all([leaf[2:] for leaf in tree.leaves])
        for leaf, content in zip(tree.leaves, contents):
            if leaf.refs:
                outline = Outline.read(content, iter(unpack_refs(leaf.refs)))
                parts.append(self.join(outline, tree.inner))
            else:
                parts += content
        return parts
