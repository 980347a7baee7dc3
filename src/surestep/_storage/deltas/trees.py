"""Puts split values together again, and remembers the work for the next time.

A piece never changes, so neither does anything that is worked out from it. A chat's turn finds
nearly all its trees as the turn before left them, and only has to make fresh messages of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from operator import call
from typing import Any

from surestep._storage.deltas.codec import Codec
from surestep._storage.deltas.pieces import GROUP, Builders, Likeness, Outline
from surestep._storage.savers.rows import Piece, unpack_refs

_OVERHEAD = 500  # What Python spends on a piece, besides its data.
_SMALL = 2**16


class Tree:
    """A piece, with all the pieces that it leads to."""

    __slots__ = ("_frugal", "_index", "_inner", "_leaves", "_molds", "_used", "pieces", "size")

    def __init__(self, ref: int, pieces: Mapping[int, Piece], *, frugal: bool) -> None:
        """A ``frugal`` tree makes molds only if it is small: they are as large as its pieces."""
        self.pieces: list[Piece] = []
        self._leaves: list[Piece] = []
        self._inner: dict[int, Tree] = {}
        """The trees of items that are themselves split."""
        self._grow((ref,), pieces, frugal)
        self.size = sum([len(piece.data) + _OVERHEAD for piece in self.pieces])
        self._frugal = frugal and self.size > _SMALL
        self._index: dict[Likeness, int] | None = None
        self._molds: list[Callable[[], Any]] | None = None
        self._used = False

    def _grow(self, refs: Iterable[int], pieces: Mapping[int, Piece], frugal: bool) -> None:
        for ref in refs:
            piece = pieces[ref]
            self.pieces.append(piece)
            if piece.format == GROUP:
                self._grow(unpack_refs(piece.refs), pieces, frugal)
                continue
            self._leaves.append(piece)
            for inner in unpack_refs(piece.refs) if piece.refs else ():
                if inner not in self._inner:
                    self._inner[inner] = Tree(inner, pieces, frugal=frugal)
                    self.pieces += self._inner[inner].pieces

    def index(self, codec: Codec) -> Mapping[Likeness, int] | None:
        """Return the pieces' ids by content, or None if one should be encrypted and is not."""
        if self._index is None:
            index = {}
            for number, refs, form, data in self.pieces:
                hidden = codec.encrypts and form != GROUP
                if not (plain := codec.reveal(form, data) if hidden else (form, data)):
                    return None
                index[refs, *plain] = number
            self._index = index
        return self._index

    def parts(self, codec: Codec, builders: Builders) -> Iterable[Any]:
        """Return fresh copies of the parts that the tree holds."""
        # Molds take time to make, so wait to see that the tree is wanted again.
        if self._used and not (self._molds or self._frugal) and codec.is_stock:
            self._molds = [codec.mold(leaf[2:]) for leaf in self._leaves]
        self._used = True
        contents: Iterable[Any]
        if self._molds:
            contents = map(call, self._molds)
        else:
            contents = codec.loads_all([leaf[2:] for leaf in self._leaves])
        if self._inner:
            contents = [
                [join(codec, builders, self._inner, content, iter(unpack_refs(leaf.refs)))[0]]
                if leaf.refs
                else content
                for leaf, content in zip(self._leaves, contents)
            ]
        return chain.from_iterable(contents)


Trees = Mapping[int, Tree]


def join(
    codec: Codec, builders: Builders, trees: Trees, described: list[Any], refs: Iterator[int]
) -> tuple[Any, Outline]:
    """Build a fresh value from what `Outline.describe` gave, taking its ids from ``refs``.

    The value shares its last items with the outline's tail.
    """
    kind, sizes, tail = described
    levels = [list(islice(refs, size)) for size in reversed(sizes)]
    parts: list[Any] = []
    for ref in chain.from_iterable(levels):
        parts += trees[ref].parts(codec, builders)
    outline = Outline(kind, levels[::-1], tail, len(parts))
    parts += tail
    return builders[kind](parts), outline
