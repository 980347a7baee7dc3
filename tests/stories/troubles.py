"""What can go wrong during a request, and the ledger of what nodes did meanwhile."""

import asyncio
import re
import sqlite3
import threading

import attrs
import psycopg

from surestep._storage.sql.link import Link
from tests.support.building import Log
from tests.support.programs import Record


@attrs.frozen(repr=False)
class AtStatement(Record):
    """A fault at the request's nth statement to the database."""

    number: int
    applied: bool = False
    """Whether the database carries the statement out first."""


class Crash(AtStatement):
    """The process dies, and another takes its place."""


@attrs.frozen(repr=False)
class CrashAtEnd(Crash):
    """The process dies when the graph has stored everything, and before anybody is told."""

    number: int = -1


class LostConnection(AtStatement):
    pass


class FullDisk(AtStatement):
    """An error that waiting does not mend."""


@attrs.frozen(repr=False)
class AtNode(Record):
    """Something happens as the nth node of the request is about to return."""

    number: int


class Drain(AtNode):
    """The process is told to stop, and another takes its place."""


@attrs.frozen(repr=False)
class Stop(AtNode):
    """The user presses Stop, and then does something else."""

    then: str = "continue"
    """Also "answer again", "answer otherwise" or "roll back"."""
    by_strategy: bool = False
    """Whether the next request stops the run by itself, as its multitask strategy."""


@attrs.frozen(repr=False)
class Meanwhile(AtNode):
    """The run is not stopped, but the user acts on its thread."""

    what: str = "enqueue"
    """Also "reject", "interrupt", "click twice", "delete" or "expire"."""


_ENDS_A_RUN = re.compile(r"UPDATE surestep_server_runs SET .*caller = ")


class Fuse:
    """Stands between one process and its database."""

    def __init__(self):
        self.trouble, self.left = None, 0
        self.blown = self.is_dead = False
        self._lock = threading.Lock()

    def arm(self, trouble):
        self.trouble, self.left, self.blown = trouble, trouble.number, False

    def pass_through(self, sql, statement, refuse, disconnect):
        with self._lock:
            if isinstance(self.trouble, CrashAtEnd) and _ENDS_A_RUN.search(sql):
                self.left = 0
            trouble, self.left = self.trouble if self.left == 0 else None, self.left - 1
            if trouble:
                self.blown, self.is_dead = True, isinstance(trouble, Crash)
        if not (trouble or self.is_dead):
            return statement()
        if trouble and trouble.applied and not isinstance(trouble, FullDisk):
            statement()
        if isinstance(trouble, LostConnection):
            disconnect()
        raise refuse()


class FusedSqlite(sqlite3.Connection):
    fuse = None

    def _through(self, method, sql, *params):
        if sql.startswith("ROLLBACK"):  # SQLite itself undoes what a dead process left open.
            return method(sql, *params)
        return self.fuse.pass_through(
            sql, lambda: method(sql, *params), lambda: sqlite3.OperationalError("disk is full"), int
        )

    def execute(self, *args):
        return self._through(super().execute, *args)

    def executemany(self, *args):
        return self._through(super().executemany, *args)

    def cursor(self):
        return super().cursor(_FusedCursor)


class _FusedCursor(sqlite3.Cursor):
    def execute(self, *args):
        return self.connection._through(super().execute, *args)


fuses = {}
"""By the application name of a connection to Postgres."""


def fused_run(link, statements, run=Link.run):
    """Takes the place of `Link.run`, which is one round trip."""
    pgconn = link._pgconn
    fuse = fuses.get(pgconn.parameter_status(b"application_name").decode())
    if fuse is None or statements[0][0].startswith("ROLLBACK"):
        return run(link, statements)

    def disconnect():
        pgconn.finish()
        raise psycopg.OperationalError("The connection was lost.")

    refuse = lambda: psycopg.errors.DiskFull("disk is full")  # noqa: E731
    sql = "\n".join(statement[0] for statement in statements)
    return fuse.pass_through(sql, lambda: run(link, statements), refuse, disconnect)


class Ledger(Log):
    """Notes each node that is about to return, and can hold one of them there."""

    def __init__(self):
        super().__init__()
        self.answers = []
        """Each question, with the answer that its node acted on."""
        self.held = None
        """The mark of the node that is being held."""
        self._left, self._released = -1, threading.Event()

    def note_return(self, mark, answers):
        super().note_return(mark, answers)
        self.answers += [(f"{mark}?{number}", answer) for number, answer in enumerate(answers)]

    def hold_at(self, number):
        self.held, self._left, self._released = None, number, threading.Event()

    def release(self):
        self._left = -1
        self._released.set()

    def _is_chosen(self, mark):
        with self._lock:
            self._left -= 1
            if chosen := self._left == -1:
                self.held = mark
            return chosen

    def hold(self, mark):
        if self._is_chosen(mark):
            self._released.wait(60)

    async def ahold(self, mark):
        if self._is_chosen(mark):
            released = self._released
            while not released.is_set():
                await asyncio.sleep(0.002)
