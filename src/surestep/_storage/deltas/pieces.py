"""Splits large values into pieces, so that what they have in common is stored once.

A list is cut into *batches* of items: a large item is a batch by itself, and small ones are
cut where their content says. Runs of batches are gathered into *groups*, and runs of groups
into higher groups, again cut by content. So two lists that share a stretch of items share its
pieces, wherever it lies in each, and one changed item costs one path through the tree. Dicts,
sets, records and long strings are lists of their parts, and a large part is split in its turn.

What is left over, a few ids and a few small items, is the value's `Outline`. It is stored with
the checkpoint. Equal pieces are recognized in memory only: a stored digest would let a reader
of an encrypted database test guesses.

Encoding a long list at every step would be slow, so the splitter keeps snapshots of the last
version of each. As far as the list still matches them, it takes that version's pieces, and then
those of the messages that tasks have just written. That only saves time: what is read back is the
same as if every item had been encoded.
"""

from __future__ import annotations

import marshal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise, repeat, takewhile
from operator import attrgetter, eq
from typing import Any, NamedTuple
from zlib import crc32

from surestep._core.unreadable import Unreadable
from surestep._messages import only_messages
from surestep._storage.deltas.codec import MARSHAL, Codec, Encoded
from surestep._storage.deltas.outlines import GROUP, RECORD, Levels, Outline, in_order, take_apart
from surestep._storage.deltas.recent import Recent
from surestep._storage.deltas.sizing import CONTAINERS, LARGE, SMALL, WRAPPERS, weigh
from surestep._storage.deltas.snapshots import Snapshot, Stretch, is_stock_message
from surestep._storage.deltas.trees import HEAD, Joined, PieceKey, Trees, piece_key
from surestep._storage.numbers import unique_number
from surestep._storage.rows import Piece, pack_refs, unpack_refs

_MANY = 16  # The parts from which a dict or record is compared, and not encoded again.
_BULK = 8 * SMALL  # The mean size of a batch, where many small items come at once.
_MAX_DEPTH = 8
_NOT_SMALL = bytes(SMALL)
_LENGTH = attrgetter("length")

Outlines = dict[Any, Outline]


class Unloaded(NamedTuple):
    """What an `Unreadable` keeps, so that its value can be stored again."""

    outline: Outline
    pieces: Mapping[int, Piece]
    codec: Codec


class _Version(NamedTuple):
    """The pieces of a value, with a snapshot of the parts that each leads to."""

    levels: Levels
    stretches: list[Stretch]
    """In the order of their parts."""


class Splitter:
    """Splits the values of one thread, reusing the pieces that it has made or been shown."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._ids: dict[PieceKey, int] = {}
        self._learnt: set[int] = set()
        self._recent: Recent[int, _Version] | None = None
        self.unsaved: dict[int, Piece] = {}
        self.written: dict[int, tuple[int, Stretch]] = {}
        """The piece of each message that was written since the last checkpoint, by its `id`."""

    @property
    def _versions(self) -> Recent[int, _Version]:
        """The last version of each long value, by its first parts. Most runs have none."""
        if self._recent is None:
            self._recent = Recent()
        return self._recent

    def learn(self, trees: Trees, loaded: Sequence[Joined] = ()) -> None:
        """Take note of a stored checkpoint's pieces, and of the values just loaded from them."""
        reusable = True
        for ref, tree in trees.items():
            if ref not in self._learnt:
                if ids := tree.ids(self._codec):
                    self._ids.update(ids)
                    self._learnt.add(ref)
                else:
                    reusable = False
        if not (reusable and loaded):
            return
        for outline, its_trees, length, head in loaded:
            if self._is_long(outline.kind, length) and (key := self._key_of(head)):
                stretches = [its_trees[ref].stretch(self._codec) for ref in outline.refs()]
                self._keep(key, _Version(outline.levels, stretches))

    def split(self, value: Any, depth: int = 0) -> Outline:
        """Split a value. The outline's tail shares its items with the value."""
        if type(value) is Unreadable:
            return self._store_again(value)
        kind, parts = take_apart(value)
        depth = _MAX_DEPTH if kind == "text" else depth + 1
        if self._is_long(kind, len(parts)) and (key := self._key_of(parts[:HEAD])):
            return Outline(kind, *self._split_changes(key, parts, depth))
        levels: Levels = []
        return Outline(kind, levels, self._cut(parts, False, levels, {}, depth))

    def split_write(self, value: Any) -> Outline:
        """Split a task's write. The next checkpoint will mostly have its messages as they are."""
        is_few = type(value) is list and len(value) < HEAD and self._codec.is_builtin
        if not (is_few and all(map(is_stock_message, map(type, value)))):
            return self.split(value)
        refs = []
        for message in value:
            stretch = Stretch(1, self._snapshot([message]))
            refs.append(self._large_item(message, _MAX_DEPTH))
            self.written[id(message)] = refs[-1], stretch
        return Outline("list", [refs], [])

    def _is_long(self, kind: str, length: int) -> bool:
        """Tell whether a value is worth comparing with its last version."""
        # Another serializer may write equal values differently each time. Then only a snapshot
        # can tell that a value is stored already, however short it is.
        if not self._codec.is_builtin:
            return True
        # A short dict or record mostly wraps a long list, which is compared in its turn.
        return length >= (HEAD if kind == "list" else _MANY)

    def _key_of(self, head: Sequence[Any]) -> int | None:
        """Any version is safe to compare with, so two values may well share a key."""
        ids = [message.id for message in only_messages(head) if type(message.id) is str]
        if len(ids) == HEAD:
            return hash(tuple(ids))
        taken = self._snapshot(head)
        return hash(tuple(taken.frames)) if taken else None

    def _snapshot(self, parts: Sequence[Any]) -> Snapshot | None:
        # Parts that are far larger than usual are split, and have snapshots of their own.
        return self._codec.snapshots.take(parts, 2**20 + 2**17 * len(parts))

    def _split_changes(
        self, key: int, parts: Sequence[Any], depth: int
    ) -> tuple[Levels, list[Any]]:
        """Encode only the parts that differ from the last version and the writes, and keep this."""
        last = self._versions.get(key) or _Version([], [])
        added = self._written_first(parts, sum(map(_LENGTH, last.stretches)))
        known = last.stretches + [stretch for _, stretch in added]
        del known[self._codec.snapshots.count_unchanged(parts, known) :]
        levels = _first(last.levels, len(known))
        old = in_order(levels)
        lengths = dict(zip(old, map(_LENGTH, known)))
        for ref, _ in added[: len(known) - len(old)]:
            lengths[ref] = 1
            self._push(levels, lengths, ref)
        tail: list[Any] = []
        if rest := parts[sum(map(_LENGTH, known)) :]:
            before = self._snapshot(rest)
            is_plain = before is not None and before.size < SMALL * len(rest) and before.is_builtin
            tail = self._cut(rest, is_plain, levels, lengths, depth)
            if before is None:
                return levels, tail
            known.append(Stretch(len(rest), before))
        if (refs := in_order(levels)) != old:
            sizes = list(map(lengths.__getitem__, refs))
            if stretches := self._realigned(parts, known, sizes):
                self._keep(key, _Version(levels, stretches))
        return levels, tail

    def _written_first(self, parts: Sequence[Any], start: int) -> list[tuple[int, Stretch]]:
        """List the pieces of the parts from ``start``, for as long as those have been written."""
        found = []
        for place in range(start, len(parts)):
            if not (written := self.written.get(id(parts[place]))):
                break
            found.append(written)
        return found

    def _realigned(
        self, parts: Sequence[Any], known: list[Stretch], sizes: list[int]
    ) -> list[Stretch] | None:
        """Return stretches of these sizes, unless the parts are no longer as ``known`` has them."""
        # They differ only at the end, where several batches or a group have been made.
        same = len(list(takewhile(bool, map(eq, sizes, map(_LENGTH, known)))))
        if same == len(sizes):
            return known[:same]
        rest = parts[sum(sizes[:same]) :]
        cuts = pairwise(accumulate(sizes[same:], initial=0))
        new = [Stretch(stop - start, self._snapshot(rest[start:stop])) for start, stop in cuts]
        # A node in another OS thread may have changed a part since it was encoded or compared. A
        # new snapshot would then vouch for a piece that does not hold the change.
        unchanged = self._codec.snapshots.count_unchanged(rest, known[same:])
        return known[:same] + new if same + unchanged == len(known) else None

    def _keep(self, key: int, version: _Version) -> None:
        size = sum([kept.size + 8 * length for length, kept in version.stretches if kept])
        self._versions.put(key, version, SMALL + size)

    def _cut(
        self,
        parts: Sequence[Any],
        is_plain: bool,
        levels: Levels,
        lengths: dict[int, int],
        depth: int,
    ) -> list[Any]:
        """Add the parts to ``levels`` as pieces, and return the last few, which fill no batch.

        ``lengths`` has the number of parts that each id leads to, and is kept up to date.
        """
        contents = list(map(marshal.dumps, parts, repeat(2)) if is_plain else map(_if_small, parts))
        # Few pieces are quick to store, but the tail is stored at every step and must be short.
        cuts = [0, *_cuts(contents, 0, _BULK)]
        cuts += _cuts(contents, cuts[-1], SMALL)
        for start, stop in pairwise(cuts):
            if len(contents[start]) >= SMALL:
                ref = self._large_item(parts[start], depth)
            else:
                batch = list(parts[start:stop])
                ref = self._piece(b"", batch, self._codec.plaintext_of_plain(batch))
            lengths[ref] = stop - start
            self._push(levels, lengths, ref)
        return list(parts[cuts[-1] :])

    def _large_item(self, item: Any, depth: int) -> int:
        """Return the piece of an item that is a batch by itself, splitting it if that pays."""
        cls, inside = type(item), None
        if depth < _MAX_DEPTH:
            divisible = cls in CONTAINERS or cls in WRAPPERS or (cls is str and len(item) >= LARGE)
            inside = item if divisible else self._codec.split_record(item)
        # An object weighs more than most take up, and most records hold a few objects.
        surely_large = LARGE if inside is item else 8 * LARGE
        if inside is None or weigh(inside, surely_large) < surely_large:
            encoded = self._codec.plaintext([item])
            if inside is None or len(encoded[1]) < LARGE:
                return self._piece(b"", [item], encoded)
        outline = self.split(inside, depth)
        if inside is not item:
            outline = outline._replace(kind=RECORD)
        content = outline.describe() if outline.levels else [item]
        return self._piece(pack_refs(outline.refs()), content, self._codec.plaintext(content))

    def _push(self, levels: Levels, lengths: dict[int, int], ref: int) -> None:
        """Add a batch, and make groups of the levels that it completes."""
        for level in levels:
            level.append(ref)
            # Ids are consecutive numbers, so they are hashed to choose one in eight.
            if len(level) < 4 or (len(level) < 32 and crc32(ref.to_bytes(8)) % 8):
                return
            ref = self._piece(pack_refs(level), None, (GROUP, b""))
            lengths[ref] = sum(map(lengths.__getitem__, level))
            level.clear()
        levels.append([ref])

    def _piece(self, refs: bytes, content: Any, plaintext: Encoded) -> int:
        """Return the id of a piece, making it if it is new. Only ``content`` is encrypted."""
        key = piece_key(refs, plaintext)
        if (number := self._ids.get(key)) is None:
            encoded = plaintext if content is None else self._codec.encrypt(content, plaintext)
            number = unique_number()
            # In this order, another OS thread that finds the id will also save the piece.
            self.unsaved[number] = Piece(number, refs, *encoded)
            self._ids[key] = number
        return number

    def _store_again(self, value: Unreadable) -> Outline:
        """Return the outline that an unreadable value had. It may come from another thread."""
        if value.stored is None:
            raise value.error
        stored: Unloaded = value.stored
        outline, pieces, source = stored

        def copy(refs: Iterable[int]) -> list[int]:
            return [ref if ref in self._learnt else copy_piece(pieces[ref]) for ref in refs]

        def copy_piece(piece: Piece) -> int:
            refs = pack_refs(copy(unpack_refs(piece.refs)))
            if piece.format == MARSHAL and source.marshals:  # It must not reach a database.
                batch = source.loads((piece.format, piece.data))
                return self._piece(refs, batch, self._codec.plaintext_of_plain(batch))
            return self._piece(refs, None, (piece.format, piece.data))

        return outline._replace(levels=list(map(copy, outline.levels)))


def _first(levels: Levels, count: int) -> Levels:
    """Return new levels, with only the first ``count`` pieces."""
    kept: Levels = []
    for level in reversed(levels) if count else ():
        kept.insert(0, level[:count])
        count -= len(kept[0])
    return kept


def _if_small(part: Any) -> bytes:
    return marshal.dumps(part, 2) if weigh(part) < SMALL else _NOT_SMALL


def _cuts(contents: Sequence[bytes], start: int, mean: int) -> Iterator[int]:
    """Yield the places after ``start`` at which batches of about ``mean`` bytes end."""
    filled = 0
    for stop, content in enumerate(contents[start:], start + 1):
        size = len(content)
        if size >= SMALL:
            if filled:
                yield stop - 1
        elif (filled := filled + size) < 4 * mean and crc32(content) % mean >= size:
            continue
        yield stop
        filled = 0
