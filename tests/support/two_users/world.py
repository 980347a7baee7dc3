"""A real server in this process, and users who call it through ASGI."""

import asyncio
import json
import random
import re
from contextlib import asynccontextmanager
from urllib.parse import urlencode
from uuid import uuid4

from langgraph_sdk import Auth
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from surestep.server import create_app
from surestep.server._aegra import auth as aegra
from surestep.server._database import Database
from tests.support.serving import PATIENCE
from tests.support.two_users.project import GRAPH
from tests.support.two_users.requests import NEVER, assistant

NAMES = ("first", "second")
_REFUSED = re.compile(r'"type":"error"|"error": ?(\{"code"|"NotFound")|"isError":true')
_BUSY = (
    "SELECT 1 FROM surestep_server_runs WHERE status IN ('pending', 'running') "
    "AND (due_at IS NULL OR cancel_action IS NOT NULL) UNION ALL "
    "SELECT 1 FROM surestep_server_crons WHERE next_run_date < '2001'"
)


class Reply:
    """A request in flight. Its body grows for as long as the server sends."""

    def __init__(self, app, method, path, headers, json=None, params=()):
        self.status, self.headers, self.text = None, [], ""
        self.started = asyncio.Event()
        self._unread = [{"type": "http.request", "body": _dumps(json)}]
        scope = {"type": "http", "method": method, "path": path, "scheme": "http"}
        scope["query_string"] = urlencode(params).encode()
        scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
        self.task = asyncio.create_task(app(scope, self._receive, self._send))

    async def _receive(self):
        return self._unread.pop() if self._unread else await asyncio.Future()

    async def _send(self, message):
        if message["type"] == "http.response.start":
            self.status = message["status"]
            self.headers = [pair for pair in message["headers"] if pair[0] != b"content-length"]
            self.started.set()
        self.text += message.get("body", b"").decode()

    def json(self):
        assert self.status == 200, self.text
        return json.loads(self.text)

    @property
    def is_served(self):
        """The other protocols, and streams, put their errors in the body."""
        return self.status < 400 and not _REFUSED.search(self.text[:200])

    @property
    def has_failed(self):
        return self.status >= 500 or "See the server's log" in self.text

    def __str__(self):
        return f"{self.status} {self.headers} {self.text.strip()}"


def _dumps(value):
    return b"" if value is None else json.dumps(value).encode()


class World:
    def __init__(self, saver, store, style):
        def authenticate(authorization, headers):
            return {"identity": authorization, "token": headers[b"x-api-key"].decode()}

        auth = Auth()
        auth.authenticate(authenticate)
        style.add_handlers(auth)
        if style.is_aegra:
            auth = aegra.wrap(auth, {}, Database(saver, saver.serde))
        # The webhook fails, so that it stays in the database.
        hook = Route("/hook", Response(status_code=503))
        self._router = Starlette(routes=[hook])
        http = {"app": self._router, "configurable_headers": {"includes": ["x-*"]}}
        options = {"http": http, "webhooks": {"url": {"disable_loopback": False}}}
        self.server = create_app({"g": GRAPH}, saver, store, auth=auth, inspector=True, **options)
        self.saver, self.style, self.sql = saver, style, saver._database.execute
        self.graph = GRAPH.compile(saver)
        self.users = [User(self, index) for index in (0, 1)]
        self._open = []

    @property
    def routes(self):
        """Every route of the server, including any that was added without the usual decorator."""
        served = self._router.routes[1:]
        pairs = [(m, route.path) for route in served for m in getattr(route, "methods", ["ANY"])]
        return {f"{method} {path}" for method, path in pairs if method != "HEAD"}

    @asynccontextmanager
    async def serving(self):
        async with self.server.lifespan():
            yield self
        await asyncio.gather(*(reply.task for reply in self._open))

    async def send(self, method, path, headers, *, lasts=False, **parts):
        """Return the reply, once all the work that the request has caused is done."""
        reply = Reply(self.server, method, path, {"host": "localhost", **headers}, **parts)
        async with asyncio.timeout(PATIENCE):
            await (reply.started.wait() if lasts else reply.task)
            self._open.append(reply)
            await self._settle()
        return reply

    async def _settle(self):
        while self.sql(_BUSY):
            await asyncio.sleep(0.003)

    async def fire(self, cron_id):
        due = "UPDATE surestep_server_crons SET next_run_date = ? WHERE cron_id = ?"
        self.sql(due, ("2000-01-01T00:00:00.000000+00:00", cron_id))
        self.server.services.schedule_changed.set()
        async with asyncio.timeout(PATIENCE):
            await self._settle()

    def rows(self):
        """Yield each row of the database, as its table and its values by column."""
        is_sqlite = self.saver._database.dialect == "sqlite"
        columns = self.sql(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table'"
            if is_sqlite
            else "SELECT table_name, column_name FROM information_schema.columns "
            "WHERE table_schema = current_schema() ORDER BY ordinal_position"
        )
        for table in sorted({table for table, _ in columns}):
            names = [column for owner, column in columns if owner == table]
            for row in self.sql(f"SELECT {', '.join(names)} FROM {table}"):
                yield table, dict(zip(names, row))


class User:
    """Keeps a stock of one record of each kind, for both users to aim their requests at."""

    def __init__(self, world, index):
        self.world, self.style, self._index = world, world.style, index
        self.name = NAMES[index]
        self.secret, self.label = f"{self.name}-secret", f"{self.name}-label"
        self.identity, self.other_identity = (self.style.identities[i] for i in (index, 1 - index))
        self.stock = {}
        self.thread_ids = []
        """Those of every thread that the user has had, and of one that a program wrote for them."""
        self.foreign_ids = set()
        self.replies = []
        """For each request: its description, its reply, and whether that is compared."""
        self.begin("start", "own")

    @property
    def other(self):
        return self.world.users[1 - self._index]

    def begin(self, seed, aim, request=None):
        """Start a request. ``aim`` says whose ids it names: "own", "foreign" or "mixed"."""
        self._random, self._aim, self._request = random.Random(seed), aim, request
        self.route = request and request.route
        self._chosen = {}
        self.intrudes = aim != "own"
        self.targets_pending_run = self.pick(False, True)
        self._cron = self.pick("thread_cron", "lone_cron")

    # Choices for requests

    def pick(self, *options):
        return options[int(self._random.random() * len(options))]

    def some(self, **options):
        return {key: value for key, value in options.items() if self.pick(False, True)}

    def target(self, kind):
        if kind not in self._chosen:
            is_foreign = self.pick(False, True) if self._aim == "mixed" else self.intrudes
            self._chosen[kind] = self._id(kind, is_foreign)
        return self._chosen[kind]

    def any(self, kind):
        return self._id(kind, self.pick(False, False, True))

    def aim_at_past_thread(self):
        self._chosen["thread_id"] = self.pick(self.other.thread_ids[0], *self.other.thread_ids[-3:])

    def _id(self, kind, is_foreign):
        names = {"thread_id": "asking_thread", "run_id": "ended_run", "cron_id": self._cron}
        if self.targets_pending_run:
            names |= {"thread_id": "busy_thread", "run_id": "pending_run"}
        name = names.get(kind, kind)
        if not is_foreign or kind.removesuffix("_id") in self.style.shared:
            return self.stock.get(name) or str(uuid4())
        # Where the other user has sent nothing, their ids are those of no record.
        unused = uuid4().hex if kind == "question" else str(uuid4())
        self.foreign_ids.add(id := self.other.stock.get(name) or unused)
        return id

    # Sending

    async def send(self, route, *, compared=True, lasts=False, headers=(), path=(), **parts):
        method, template = route.split()
        path = re.sub(r"\{(\w+)\}", lambda m: dict(path).get(m[1]) or self.target(m[1]), template)
        headers = {"authorization": self.identity, "x-api-key": self.secret, **dict(headers)}
        reply = await self.world.send(method, path, headers, lasts=lasts, **parts)
        what = self._request if route == self.route else route
        self.replies.append((f"{what} ({self._aim})", reply, compared and not lasts))
        return reply

    async def write_thread_as_a_program(self):
        self.thread_ids.append(id := str(uuid4()))
        config = {"configurable": {"thread_id": id}, "metadata": {"owner": self.identity}}
        await self.world.graph.aupdate_state(config, {"text": self.secret}, "work")

    async def restock(self):
        """Replace whatever the user has used up. One thread has a question, and one is busy."""
        self.begin(len(self.stock), "own")

        async def keep(name, table, where, route, body, thread=None):
            key = f"{table.removesuffix('s')}_id"
            query = f"SELECT {key} FROM surestep_server_{table} WHERE {key} = ? AND {where}"
            if not (name in self.stock and self.world.sql(query, (self.stock[name],))):
                reply = await self.send(route, json=body, path={"thread_id": thread})
                self.stock[name] = reply.json()[key] if reply.status == 200 else str(uuid4())

        labelled = {"metadata": {"label": self.label}}
        await keep("assistant_id", "assistants", "TRUE", "POST /assistants", assistant(self))
        for name in "busy_thread", "asking_thread":
            await keep(name, "threads", "status <> 'deleting'", "POST /threads", labelled)
            if self.stock[name] not in self.thread_ids:
                self.thread_ids.append(self.stock[name])
        busy, asking = self.stock["busy_thread"], self.stock["asking_thread"]
        run = {"assistant_id": "g", "input": {"text": self.secret, "then": "ask"}}
        run["metadata"] = {"label": self.label, "a2a_task": True}
        cron, runs = run | {"schedule": NEVER, "enabled": True}, "POST /threads/{thread_id}/runs"
        await keep("thread_cron", "crons", "TRUE", f"{runs}/crons", cron, busy)
        await keep("lone_cron", "crons", "TRUE", "POST /runs/crons", cron)
        later = run | {"after_seconds": 3600}
        await keep("pending_run", "runs", "status = 'pending'", runs, later, busy)

        def newest():
            query = "SELECT max(checkpoint_id) FROM surestep_checkpoints WHERE thread_id = ?"
            return self.world.sql(f"{query} AND ns = ''", (asking,))[0][0]

        has_moved = newest() != self.stock.get("checkpoint_id")
        asks = "FALSE" if has_moved else "cancel_action IS NULL"
        await keep("ended_run", "runs", asks, runs, run | {"stream_resumable": True}, asking)
        if newest() != self.stock.get("checkpoint_id"):
            state = await self.world.graph.aget_state({"configurable": {"thread_id": asking}})
            self.stock["question"] = state.interrupts[0].id if state.interrupts else uuid4().hex
            self.stock["checkpoint_id"] = newest()
