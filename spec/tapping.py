"""Listens to what the engine stores, between a run and its saver's session."""

from functools import partial
from types import SimpleNamespace

from surestep._storage.session import Session
from surestep.checkpoint.base import BaseCheckpointSaver
from surestep.checkpoint.memory import InMemorySaver


class Tap(Session):
    """Passes everything on to ``session``.

    `on_checkpoint` and `on_writes` are called as the engine queues something, and return an entry
    that describes it, or None. `on_saved` gets those entries once they are stored.
    """

    bypassed = False
    session: Session

    def on_checkpoint(self, ns, values, metadata):
        return None

    def on_writes(self, ns, task_id, writes):
        return None

    def on_saved(self, entries):
        pass

    def packer(self, ns, labels):
        real = self.session.packer(ns, labels)
        return SimpleNamespace(
            follow=real.follow,
            checkpoint=partial(self._pack_checkpoint, real, ns),
            writes=partial(self._pack_writes, real, ns),
        )

    def _pack_checkpoint(self, packer, ns, parent_id, draft, metadata):
        entry = self.on_checkpoint(ns, draft[1], metadata)
        return [packer.checkpoint(parent_id, draft, metadata)], entry

    def _pack_writes(self, packer, ns, checkpoint_id, task_id, task_path, writes):
        rows = packer.writes(checkpoint_id, task_id, task_path, writes)
        return [(rows, self.on_writes(ns, task_id, writes))]

    def write(self, packed, **options):
        self.session.write([row for rows, _ in packed for row in rows], **options)
        self.on_saved([entry for _, entry in packed if entry])

    def load(self, ns, checkpoint_id):
        return self.session.load(ns, checkpoint_id)

    def release(self, stopped):
        self.session.release(stopped)

    def may_have_lapsed(self):
        return self.session.may_have_lapsed()

    def confirm(self):
        self.session.confirm()


class TappedSaver(BaseCheckpointSaver):
    """Keeps threads in memory, behind a ``tap`` that serves one run at a time."""

    def __init__(self, tap, *, blocking=False):
        super().__init__()
        self._tap, self._saver, self.blocking = tap, InMemorySaver(), blocking
        self.get_tuple, self.list = self._saver.get_tuple, self._saver.list
        self.aget_tuple, self.alist = self._saver.aget_tuple, self._saver.alist

    def claim(self, thread_id, owner):
        self._tap.session = self._saver.claim(thread_id, owner)
        return self._tap
