"""Splits large values into pieces, so that what they have in common is stored once.

A list is cut into *batches* of items, and a large item is a batch by itself. Batches are gathered
into *groups*, and groups into higher groups, at boundaries that depend only on their ids. So two
lists with items in common share those pieces, and one changed item costs one path through the tree.
Dicts, sets, records and long strings are lists of their parts, and a large part is split
recursively.

What is left over, a few ids and a few small items, is stored with the checkpoint. Equal pieces are
recognized in memory only: a stored digest would let a reader of an encrypted database test guesses.

Parts that match a known segment are not encoded again. That only saves time: what is read back is
the same as if every part had been encoded.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from zlib import crc32

from surestep._core.unreadable import Unreadable
from surestep._storage.deltas.batches import batch_ends, content_of
from surestep._storage.deltas.codec import MARSHAL, Codec, Encoded
from surestep._storage.deltas.parts import GROUP, RECORD, Levels, SplitValue, take_apart
from surestep._storage.deltas.segments import NO_KEY, SEGMENT_SIZE, KnownSegments, Segment, key_of
from surestep._storage.deltas.sizing import CONTAINERS, LARGE, SMALL, WRAPPERS
from surestep._storage.deltas.snapshots import Snapshot
from surestep._storage.deltas.trees import Joined, PieceKey, Trees, piece_key
from surestep._storage.numbers import unique_number
from surestep._storage.rows import Piece, pack_refs, unpack_refs

_MAX_DEPTH = 8
_DIVISIBLE = CONTAINERS | WRAPPERS | {str}

Splits = dict[Any, SplitValue]


class Unloaded(NamedTuple):
    """What an `Unreadable` keeps, so that its value can be stored again."""

    split: SplitValue
    pieces: Mapping[int, Piece]
    codec: Codec


class Splitter:
    """Splits the values of one thread, reusing the pieces that it has made or been shown."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._ids: dict[PieceKey, int] = {}
        self._groups: dict[int, Piece] = {}
        """For each piece id, the last group that started with that id."""
        self._keys: dict[int, int] = {}
        """The last segment key of each part, by its `id`. A wrong key only costs time."""
        self._learnt: set[int] = set()
        self.unsaved: dict[int, Piece] = {}

    @cached_property
    def _known(self) -> KnownSegments:  # Most runs have no large value.
        return KnownSegments(self._codec.snapshots)

    def learn(self, trees: Trees, loaded: Sequence[Joined] = ()) -> None:
        """Remember a stored checkpoint's pieces, and the parts that were just loaded from them."""
        fresh = dict(loaded)
        self._known.make_room(sum([tree.size for tree in trees.values()]))
        for ref, tree in trees.items():
            if ref not in self._learnt and (ids := tree.ids(self._codec)):
                self._ids.update(ids)
                self._groups.update(tree.groups)
                self._learnt.add(ref)
                for segment in tree.segments(self._codec, fresh):
                    self._known.add(segment)

    def split(self, value: Any, depth: int = 0, *, merge: bool = False) -> SplitValue:
        """Split a value. The result's tail shares its items with the value.

        With ``merge``, short segments are also merged, which makes later splits of these parts
        quicker.
        """
        if type(value) is Unreadable:
            return self._store_again(value)
        kind, parts = take_apart(value)
        depth = _MAX_DEPTH if kind == "text" else depth + 1
        segments: list[Segment] = []
        refs: list[int] = []
        start = 0
        for segment in self._segments(parts, depth, merge):
            segments.append(segment)
            refs += segment.refs
            start += segment.length
        if merge:
            self._known.merge(segments, parts)
        return SplitValue(kind, self._grouped(refs), list(parts[start:]))

    def _segments(self, parts: Sequence[Any], depth: int, merge: bool) -> Iterator[Segment]:
        """Find or make the segments of all the parts, except for the tail."""
        snapshots, known = self._codec.snapshots, self._known
        start, ends = 0, None
        while start < len(parts):
            part = parts[start]
            last_key = self._keys.get(id(part))
            if segment := known.find(last_key, parts, start) if last_key else None:
                start, ends = start + segment.length, None
                yield segment
                continue
            divisible = depth < _MAX_DEPTH and self._is_divisible(part)
            if not divisible:
                first = snapshots.take([part])
            else:  # A part larger than a segment gets no snapshot. Its own parts are compared.
                first = None if last_key == NO_KEY else snapshots.take([part], SEGMENT_SIZE)
            key = self._keys[id(part)] = key_of(first)
            if key != last_key and (segment := known.find(key, parts, start, first)):
                ends = None
            elif len(content_of(part, first)) >= SMALL:
                nests = divisible and (first is None or first.size >= LARGE)
                ref = self._nested(part, depth, merge) if nests else self._batch([part], first)
                known.add(segment := Segment(key, [ref], 1, first))
                ends = None
            else:
                ends = ends or batch_ends(parts, start, snapshots)
                if not (batch := list(parts[start : next(ends, start)])):
                    return
                taken = first if len(batch) == 1 else snapshots.take(batch)
                known.add(segment := Segment(key, [self._batch(batch, taken)], len(batch), taken))
            start += segment.length
            yield segment

    def _is_divisible(self, part: Any) -> bool:
        if type(part) is str:
            return len(part) >= LARGE
        return type(part) in _DIVISIBLE or self._codec.is_stored_by_fields(type(part))

    def _batch(self, batch: list[Any], taken: Snapshot | None) -> int:
        is_plain = taken is not None and taken.is_builtin
        encode = self._codec.plaintext_of_plain if is_plain else self._codec.plaintext
        return self._piece(b"", batch, encode(batch))

    def _nested(self, part: Any, depth: int, merge: bool) -> int:
        """Split a large part recursively, and return the id of its piece."""
        inside = part if type(part) in _DIVISIBLE else self._codec.split_record(part)
        split = self.split(inside, depth, merge=merge)
        if inside is not part:
            split = split._replace(kind=RECORD)
        content = split.describe() if split.levels else [part]
        return self._piece(pack_refs(split.refs()), content, self._codec.plaintext(content))

    def _grouped(self, refs: list[int]) -> Levels:
        """Gather ids into groups, and those into higher groups. Return the ids that are left."""
        levels: Levels = []
        while len(refs) >= 4:
            groups, start, packed = [], 0, pack_refs(refs)
            while start < len(refs):
                group = self._groups.get(refs[start])
                if not (group and packed.startswith(group.refs, 8 * start)):
                    if not (group := self._new_group(refs[start : start + 32])):
                        break
                    self._groups[refs[start]] = group
                groups.append(group.id)
                start += len(group.refs) // 8
            levels.append(refs[start:])
            refs = groups
        return [*levels, refs] if refs else levels

    def _new_group(self, refs: list[int]) -> Piece | None:
        """Make a group of the first 4 to 32 ids. Return None if none of these ids ends a group."""
        for count, ref in enumerate(refs[3:], 4):
            # Ids are consecutive numbers, so they are hashed to choose one in eight.
            if count == 32 or not crc32(ref.to_bytes(8)) % 8:
                members = pack_refs(refs[:count])
                return Piece(self._piece(members, None, (GROUP, b"")), members, GROUP, b"")
        return None

    def _piece(self, refs: bytes, content: Any, plaintext: Encoded) -> int:
        """Return the id of a piece, making it if it is new. Only ``content`` is encrypted."""
        key = piece_key(refs, plaintext)
        if (number := self._ids.get(key)) is None:
            encoded = plaintext if content is None else self._codec.encrypt(content, plaintext)
            number = unique_number()
            # Add the piece before its id, so that another OS thread that finds the id also saves
            # the piece.
            self.unsaved[number] = Piece(number, refs, *encoded)
            self._ids[key] = number
        return number

    def _store_again(self, value: Unreadable) -> SplitValue:
        """Return the split form of an unreadable value, copying pieces that this thread lacks."""
        if value.stored is None:
            raise value.error
        stored: Unloaded = value.stored
        split, pieces, source = stored

        def copy(refs: Iterable[int]) -> list[int]:
            return [ref if ref in self._learnt else copy_piece(pieces[ref]) for ref in refs]

        def copy_piece(piece: Piece) -> int:
            refs = pack_refs(copy(unpack_refs(piece.refs)))
            if piece.format == MARSHAL and source.marshals:  # marshal must not reach a database.
                batch = source.loads((piece.format, piece.data))
                return self._piece(refs, batch, self._codec.plaintext_of_plain(batch))
            return self._piece(refs, None, (piece.format, piece.data))

        return split._replace(levels=list(map(copy, split.levels)))
