"""Puts split values together again.

A piece never changes, so anything that is computed from a piece can be cached. A chat's turn finds
nearly all its trees as the turn before left them, and only has to make fresh copies of the
messages.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from surestep._storage.deltas.codec import Codec, Encoded
from surestep._storage.deltas.messages import KeptMessages
from surestep._storage.deltas.parts import BUILDERS, GROUP, RECORD, Builders, SplitValue
from surestep._storage.deltas.recent import Recent
from surestep._storage.deltas.segments import SEGMENT_SIZE, Segment, key_of, runs_of
from surestep._storage.deltas.snapshots import NO_LIMIT, loads_repeatably
from surestep._storage.rows import Piece, unpack_refs

_OVERHEAD = 500  # What Python spends on a piece, besides its data.

PieceKey = tuple[bytes, str, bytes]


def piece_key(refs: bytes, plaintext: Encoded) -> PieceKey:
    """Return a short key that equal pieces share. A run's pieces may not all fit in memory."""
    form, data = plaintext
    return refs, form, data if len(data) < 32 else sha256(data).digest()


class Tree:
    """A piece, with all the pieces that it refers to, directly or not."""

    def __init__(self, ref: int, pieces: Mapping[int, Piece]) -> None:
        self.pieces: list[Piece] = []
        self.leaves: list[Piece] = []
        """The pieces that hold the tree's parts, in order."""
        self.groups: dict[int, Piece] = {}
        """Each group in the tree, by the first id in the group."""
        self.lengths: list[int] = []
        """The number of parts in each leaf, once the tree has been loaded."""
        self.inner: dict[int, Tree] = {}
        """The trees of parts that are themselves split."""
        self.messages: KeptMessages | None = None
        """The parts, if they are messages and have been loaded twice."""
        self._grow((ref,), pieces)
        self.size = sum([len(piece.data) + _OVERHEAD for piece in self.pieces])
        self._ids: dict[PieceKey, int] | None = None
        self._segments: list[Segment] | None = None

    def _grow(self, refs: Iterable[int], pieces: Mapping[int, Piece]) -> None:
        for ref in refs:
            piece = pieces[ref]
            self.pieces.append(piece)
            if piece.format == GROUP:
                members = unpack_refs(piece.refs)
                self.groups[members[0]] = piece
                self._grow(members, pieces)
                continue
            self.leaves.append(piece)
            for inner in unpack_refs(piece.refs) if piece.refs else ():
                if inner not in self.inner:
                    self.inner[inner] = Tree(inner, pieces)
                    self.pieces += self.inner[inner].pieces

    def ids(self, codec: Codec) -> Mapping[PieceKey, int] | None:
        """Return the pieces' ids by content, or None if a piece lacks the saver's encryption."""
        if self._ids is None:
            ids = {}
            for number, refs, form, data in self.pieces:
                plaintext = (form, data) if form == GROUP else codec.decrypt(form, data)
                if plaintext is None:
                    return None
                ids[piece_key(refs, plaintext)] = number
            self._ids = ids
        return self._ids

    def segments(self, codec: Codec, fresh: Mapping[Tree, list[Any]]) -> list[Segment]:
        """Return the tree's segments. ``fresh`` has newly loaded parts that no node has seen."""
        if self._segments is None:
            found = self._snapshot(codec, fresh) if self in fresh and codec.is_builtin else None
            # Loading may not be repeatable, as when a class has gained a field with a random
            # default. A snapshot of a second copy then differs from the run's copy, so the run's
            # copy is stored again.
            if not (found and all(s.snapshot and loads_repeatably(s.snapshot) for s in found)):
                found = self._snapshot_of_copy(codec)
            self._segments = found
        return self._segments

    def _snapshot_of_copy(self, codec: Codec) -> list[Segment]:
        joiner = Joiner(codec)
        try:
            joiner.parts(self)
        except Exception:  # The error is reported to whoever needs the value.
            return []
        return self._snapshot(codec, dict(joiner.joined))

    def _snapshot(self, codec: Codec, fresh: Mapping[Tree, list[Any]]) -> list[Segment]:
        take, parts, start = codec.snapshots.take, fresh[self], 0
        segments: list[Segment] = []
        for run in runs_of(zip(zip(self.leaves, self.lengths), map(self._size_of, self.leaves))):
            length = sum([count for _, count in run])
            limit = SEGMENT_SIZE if run[0][0].refs else NO_LIMIT
            first = take([parts[start]], limit)
            taken = first and (first if length == 1 else take(parts[start : start + length]))
            if taken:
                segments.append(Segment(key_of(first), [leaf.id for leaf, _ in run], length, taken))
            # Another serializer may write equal values differently each time. Then only a segment
            # can tell which parts of a changed value are stored already.
            if not (taken and codec.is_builtin):
                for ref in unpack_refs(b"".join([leaf.refs for leaf, _ in run])):
                    segments += self.inner[ref].segments(codec, fresh)
            start += length
        return segments

    def _size_of(self, leaf: Piece) -> int:
        if not leaf.refs:
            return len(leaf.data) + _OVERHEAD
        return sum([self.inner[ref].size for ref in unpack_refs(leaf.refs)])


Trees = Mapping[int, Tree]
Joined = tuple[Tree, list[Any]]
"""A tree, and the parts that have been loaded from it."""


class RecentTrees(Recent[tuple[str, str], Trees]):
    """The trees last read in each thread and namespace, so that a turn fetches only new pieces.

    The cache cannot go stale: a tree never changes, and is only looked for when a row names it.
    """

    def forget(self, thread_id: str) -> None:
        self.remove_if(lambda place: place[0] == thread_id)


class Joiner:
    """Builds fresh values, and lists in `joined` the trees that it has loaded for them."""

    def __init__(self, codec: Codec, builders: Builders = BUILDERS) -> None:
        self._codec, self._builders = codec, builders
        self.joined: list[Joined] = []

    def join(self, split: SplitValue, trees: Trees) -> Any:
        """Build a value, which shares its last parts with the tail of ``split``."""
        parts: list[Any] = []
        before = len(self.joined)
        for ref in split.refs():
            parts += self.parts(trees[ref])
        parts += split.tail
        if split.kind != RECORD:
            return self._builders[split.kind](parts)
        del self.joined[before:]  # The hooks of the record's class may change its parts.
        return self._codec.join_record(BUILDERS["dict"](parts))

    def parts(self, tree: Tree) -> list[Any]:
        parts = tree.messages.copies() if tree.messages else self._decode(tree)
        self.joined.append((tree, parts))
        return parts

    def _decode(self, tree: Tree) -> list[Any]:
        parts: list[Any] = []
        lengths = []
        contents = self._codec.loads_all([leaf[2:] for leaf in tree.leaves])
        for leaf, content in zip(tree.leaves, contents):
            if leaf.refs:
                split = SplitValue.read(content, iter(unpack_refs(leaf.refs)))
                content = [self.join(split, tree.inner)]
            parts += content
            lengths.append(len(content))
        if tree.lengths and self._codec.is_stock:  # A tree read twice will be read often.
            tree.messages = KeptMessages.of(parts, self._codec.snapshots)
        tree.lengths = lengths
        return parts
