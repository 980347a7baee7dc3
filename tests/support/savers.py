"""Savers by location, and checkpoints made by hand."""

from time import time_ns

from surestep._ids import new_id
from surestep._scheduling import BLOCKING, drive
from surestep._storage.ownership import Owner
from surestep.checkpoint.memory import InMemorySaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import ThreadBusyError


def open_saver(location, **options):
    """``location`` is "memory", a path or a Postgres URL."""
    if location == "memory":
        return InMemorySaver(**options)
    if location.startswith("postgresql:"):
        from surestep.checkpoint.postgres import PostgresSaver

        return PostgresSaver.from_conn_string(location, **options)
    return SqliteSaver.from_conn_string(location, **options)


def thread(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def checkpoint(**values):
    return {
        "v": 4,
        "id": new_id(),
        "ts": "2026-01-01T00:00:00+00:00",
        "channel_values": values,
        "channel_versions": {},
        "versions_seen": {},
        "updated_channels": None,
    }


def put(saver, config, metadata=None, /, **values):
    return saver.put(config, checkpoint(**values), metadata or {}, {})


class Claim:
    """Owns a thread as an executing run does, and passes for its session. It never waits."""

    made = []

    def __init__(self, saver, thread_id="t"):
        self.owner = Owner(saver, thread_id, self)
        self.cancelled_with = None
        self.made.append(self)
        if drive(self.owner.try_to_own(BLOCKING)):
            self.release()
            raise ThreadBusyError(thread_id)

    def __getattr__(self, name):
        return getattr(self.owner.session, name)

    def release(self):
        drive(self.owner.release(BLOCKING))

    def cancel(self, error):
        self.cancelled_with = error

    async def save(self, scheduler):
        pass

    def is_cancelled(self):
        return False

    is_read_by_caller = is_pausing = is_cancelled


def write(session, **values):
    """Store a checkpoint of the root namespace through a session."""
    row = pack(session.packer("", {}), values, written=values)
    session.write([row])
    return row[1]


def pack(packer, values, *, parent=None, written=()):
    """Pack a checkpoint as the engine does."""
    draft = new_id(), dict(values), time_ns(), (), [*written]
    return packer.checkpoint(parent, draft, {})


def resume(session):
    """Return a packer that follows the newest checkpoint, and that checkpoint's values."""
    packer, saved = session.packer("", {}), session.load("", None)
    if saved:
        packer.follow(saved)
    return packer, saved and saved.checkpoint["channel_values"]


def latest(saver, thread_id="t"):
    found = saver.get(thread(thread_id))
    return found and found["channel_values"]


def stored_bytes(saver, thread_id="t"):
    """The size of a thread's rows, without a database's own overheads."""
    rows = saver._backend.rows(thread_id)
    return sum(len(field) for row in rows for field in row if isinstance(field, (str, bytes)))
