"""Writes threads and items to the target, and reads them back to check them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

from surestep._core.outcome import Write
from surestep._storage.rows import Query
from surestep._storage.savers.tables import SqlSaver
from surestep._storage.serializer.records import Recipe
from surestep._storage.stores.sql import SqlStore
from surestep._storage.stores.table import StoredItem, from_path, from_text, to_time
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError, StorageError, ThreadBusyError
from surestep.migrate._ledger import Ledger, Marks, Verdict, digest
from surestep.migrate._source import Header, Source
from surestep.migrate._thread import Converted, Thread
from surestep.migrate._values import Unconvertible
from surestep.store.base import GetOp, Item

Status = Literal["copied", "already copied", "left behind", "deleted"]

NOT_SERVED = "The server does not list it, since its graph is not known."
TAKEN = "The target already has another of this name, which is kept."
_GONE = (
    "It was copied earlier, and the source no longer has it. Pass `--deleted delete` to delete "
    "the copy too, or `--deleted keep` if it came from another source."
)
_ALTERED = "It did not read back as it was written."


class Result(NamedTuple):
    """What became of one thread, item, assistant or cron."""

    name: str
    status: Status
    reason: str = ""
    """Why it is left behind."""
    notes: tuple[str, ...] = ()
    """How its copy differs from the original."""


class ClasslessSerializer(JsonPlusSerializer):
    """Reads a recipe as a recipe, since the classes are the program's."""

    def _choose_reader(self, tag: str) -> Callable[[dict[str, Any]], Any]:
        if tag == "recipe":
            return lambda stored: Recipe(stored["class"], stored["v"])
        return super()._choose_reader(tag)


_encode = ClasslessSerializer().dumps_typed


def thread_name(thread_id: str) -> str:
    return f"thread {thread_id!r}"


def attempt(name: str, copy: Callable[[], Result]) -> Result:
    try:
        return copy()
    except (Unconvertible, SerializationError, ThreadBusyError) as error:
        return Result(name, "left behind", str(error))
    except StorageError:
        raise
    except Exception as error:  # One damaged thread must not hold up the others.
        return Result(name, "left behind", f"Its rows are not in the form expected: {error!r}.")


class ThreadCopier:
    """Copies checkpoints. Its subclasses also write the server's records, and need its extra."""

    def __init__(self, source: Source, saver: SqlSaver, ledger: Ledger) -> None:
        self._source, self._saver, self._ledger = source, saver, ledger
        self.thread_ids = source.threads()

    def __len__(self) -> int:
        return len(self.thread_ids)

    def __iter__(self) -> Iterator[Result]:
        for id in self.thread_ids:
            yield attempt(thread_name(id), partial(self._copy, id))

    def _copy(self, thread_id: str) -> Result:
        status = self._copy_checkpoints(thread_id)
        return Result(thread_name(thread_id), status, notes=(NOT_SERVED,))

    def _copy_checkpoints(self, thread_id: str) -> Status:
        source, saver, ledger = self._source, self._saver, self._ledger
        name = digest("thread", thread_id)
        with saver._owning(thread_id) as session:
            now = Marks(source.mark(thread_id), str(session.revision or ""))
            verdict = ledger.verdict(name, now)
            if verdict == "leave":
                return "already copied"
            # An outdated copy must not be resumed, even if the new copy fails.
            if verdict == "copy" and now.target:
                ledger.record({name: Marks("", now.target)})
                session.remove(None)

        with saver._owning(thread_id) as session:
            if verdict == "copy" and saver._backend.find(Query(thread_id), 1):
                raise Unconvertible(TAKEN)
            packed: list[Any] = []
            expected = set()
            with source.frozen():
                mark = source.mark(thread_id)
                for converted in Thread(source, thread_id):
                    header, checkpoint, writes = converted
                    packer = session.packer(header.ns, header.metadata)
                    packed.append(packer.given(header.parent_id, checkpoint))
                    for id in writes:
                        packed += packer.writes(header.id, id, "", writes[id])
                    expected.add(_digest_of(converted))
            if verdict == "copy" and packed:  # A server's thread may have no checkpoint yet.
                session.write(packed)
            if set(map(_digest_of, _read_back(saver, thread_id))) != expected:
                if verdict == "compare":
                    raise Unconvertible(TAKEN)
                session.remove(None)
                raise Unconvertible(_ALTERED)
            ledger.record({name: Marks(mark, str(session.revision or ""))})
        return "copied"

    def stale(self, *, delete: bool) -> Iterator[Result]:
        """Name or delete the unused copies of threads that the source no longer has."""
        saver, present = self._saver, set(self.thread_ids)
        copies = saver._database.read("SELECT thread_id, revision FROM surestep_threads")
        for id, revision in copies:
            name = digest("thread", id)
            if id in present or not self._ledger.is_untouched(name, str(revision)):
                continue
            if delete:
                with saver._owning(id) as session:
                    if session.revision != revision:
                        continue
                    self._forget(id)
                    self._ledger.record({name: Marks("", str(revision))})
                    session.remove(None)
            yield stale_result(thread_name(id), deleted=delete)

    def _forget(self, thread_id: str) -> None:
        """Remove whatever was written for a thread besides its checkpoints."""

    def hand_over(self, *, is_source_closed: bool) -> None:
        """Start what may happen on only one side if the source is closed, and otherwise stop it."""


def stale_items(
    store: SqlStore, ledger: Ledger, present: Collection[tuple[Any, str]], *, delete: bool
) -> Iterator[Result]:
    """Name or delete the unchanged copies of items that the source no longer has."""
    for row in store._items.everything():
        namespace, key = address = from_path(row.namespace), from_text(row.key)
        name = digest("item", *address)
        if address in present or not ledger.has(name):
            continue
        [item] = store._codec.items(Item, [row])
        if isinstance(item, SerializationError) or not ledger.is_untouched(name, _mark(item)):
            continue
        if delete:
            ledger.record({name: Marks("", _mark(item))})
            store.delete(namespace, key)
        yield stale_result(f"item {key!r} in {namespace}", deleted=delete)


def stale_result(name: str, *, deleted: bool) -> Result:
    return Result(name, "deleted") if deleted else Result(name, "left behind", _GONE)


def _read_back(saver: SqlSaver, thread_id: str) -> Iterator[Converted]:
    for saved in saver.list({"configurable": {"thread_id": thread_id}}):
        ns = saved.config["configurable"]["checkpoint_ns"]
        parent_id = saved.parent_config and saved.parent_config["configurable"]["checkpoint_id"]
        writes: dict[str, list[Write]] = {}
        for task, key, value in saved.pending_writes or ():
            writes.setdefault(task, []).append((key, value))
        header = Header(thread_id, ns, saved.checkpoint["id"], parent_id, dict(saved.metadata))  # type: ignore[arg-type]
        yield Converted(header, saved.checkpoint, writes)


def _digest_of(converted: Converted) -> str:
    header, checkpoint, writes = converted
    by_key = {id: sorted(writes[id], key=lambda write: write[0]) for id in sorted(writes)}
    values = sorted(checkpoint["channel_values"].items())
    return digest(_encode([*header, checkpoint["ts"], checkpoint["versions_seen"], values, by_key]))


def copy_items(store: SqlStore, ledger: Ledger, items: list[StoredItem]) -> list[Result]:
    """Copy a page of items in one transaction or, if one of them is refused, one by one."""
    try:
        return _copy_items(store, ledger, items)
    except (Unconvertible, SerializationError, ValueError, TypeError) as error:
        if len(items) == 1:
            return [Result(_name(items[0]), "left behind", str(error))]
    return [result for item in items for result in copy_items(store, ledger, [item])]


def _copy_items(store: SqlStore, ledger: Ledger, items: list[StoredItem]) -> list[Result]:
    entries, fresh, results = {}, [], []
    for item, there in zip(items, _marks_in(store, items)):
        if item.value is None:
            raise Unconvertible("Its value is null, or is not JSON.")
        name, mark = digest("item", item.namespace, item.key), _mark(item)
        verdict: Verdict = "copy" if ledger.needs_encrypting(name) else "leave"
        if there != mark:
            verdict = ledger.verdict(name, Marks(mark, there))
        if verdict == "compare":
            raise Unconvertible(TAKEN)
        if verdict == "copy":
            fresh.append(item)
        if verdict == "copy" or there == mark:
            entries[name] = Marks(mark, mark)
        results.append(Result(_name(item), "copied" if verdict == "copy" else "already copied"))
    store.import_items(fresh)
    if _marks_in(store, fresh) != [_mark(item) for item in fresh]:
        raise StorageError(f"An item among {[_name(item) for item in fresh]} was altered.")
    ledger.record(entries)
    return results


def _marks_in(store: SqlStore, items: Iterable[StoredItem]) -> list[str]:
    found = store.batch([GetOp(item.namespace, item.key, refresh_ttl=False) for item in items])
    return ["" if item is None else _mark(item) for item in found]


def _mark(item: Any) -> str:
    return digest(_encode(item.value), to_time(item.updated_at))


def _name(item: StoredItem) -> str:
    return f"item {item.key!r} in {item.namespace}"
