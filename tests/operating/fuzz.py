"""Sends a server requests that are made from its /openapi.json, and looks for server errors.

``python -m tests.operating.fuzz [ROUNDS [SEED [PATHS]]]``. A round has one request for each
operation whose path matches the pattern PATHS, and the default is 500 rounds.

Values mostly fit their schema, and ids mostly name records that exist, so that requests get past
validation. The server is in this process, and allows a webhook to no host.
"""

import gc
import json
import logging
import random
import re
import sys
import tempfile
import uuid
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx

from surestep.checkpoint.postgres import PostgresSaver
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.graph import START, MessagesState, StateGraph
from surestep.server import _openapi, create_app
from surestep.store.postgres import PostgresStore
from surestep.store.sqlite import SqliteStore
from surestep.types import interrupt
from tests.inspector.browser import listening
from tests.support.postgres import Cluster
from tests.support.serving import PATIENCE

ROWS = {key: row for rows in _openapi.OPERATIONS.values() for key, row in rows.items()}
TEXTS = [
    "",
    " ",
    "a",
    "ask",
    "inner",
    "__start__",
    "__end__",
    "*",
    "-1",
    "a.b",
    "a|b:c",
    "%_'\"\\?",
]
TEXTS += ["\0", "\ud800", "é😀", "\r\n", "x" * 5000, "values.a[0]", "[", "//[", "9" * 5000]
TEXTS += ["2030-01-01T00:00:00Z", "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59", "Asia/Tokyo"]
TEXTS += ["0 0 1 1 *", "0 0 31 2 *", "*/0 * * * *", "thread_id", "created_at", "values", "messages"]
NUMBERS = [0, 1, 2, -1, 1000, 2**31 - 1, 2**31, 2**63, -(2**63) - 1, 10**400, 0.5, 1e308, 1e-320]
KEYS = ["a", "", "\0", "\ud800", "a.b", "messages", "graph_id", "user_id", "$eq", "$gt", "$or"]
KEYS += ["configurable", "metadata", "tags", "recursion_limit", "checkpoint_id", "checkpoint_ns"]
KEYS += ["thread_id", "__interrupt__", "__pregel_runtime", "type", "role", "content", "$contains"]
OPTIONS = ["config", "context", "metadata", "checkpoint", "update", "goto", "responses", "cursor"]
OPTIONS += ["requestState", "contextId", "taskId", "configuration", "pageToken", "data", "raw"]


def _graph():
    inner = StateGraph(MessagesState).add_node("ask", lambda state: interrupt("?") and {})
    inner = inner.add_edge(START, "ask").compile()
    return StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")


@contextmanager
def serving(db):
    """Lend a server, and a client of it."""
    is_postgres = str(db).startswith("postgresql://")
    kinds = (PostgresSaver, PostgresStore) if is_postgres else (SqliteSaver, SqliteStore)
    with closing(kinds[0](str(db))) as saver, closing(kinds[1](str(db))) as store:
        server = create_app(
            {"a": _graph(), "agent": _graph()},
            saver,
            store,
            webhooks={"url": {"allowed_domains": []}},
        )
        # On a connection that is kept, Nagle's algorithm would hold each reply back for 40 ms.
        headers = {"connection": "close", "content-type": "application/json", "a2a-version": "1.0"}
        headers["accept"] = "application/json, text/event-stream"
        options = {"timeout": PATIENCE, "headers": headers}
        with listening(server) as url, httpx.Client(base_url=url, **options) as http:
            yield server, http


def send(http, method, url, **options):
    """Return a reply. If it follows a run that is delayed, leave without waiting for the rest."""
    may_last = method.upper() == "GET" or "after_seconds" in str(options) or "/events" in url
    with http.stream(method, url, **options) as reply:
        if not (may_last and "x-accel-buffering" in reply.headers):
            reply.read()
    return reply


def new_records(http):
    """Return the ids of an assistant, a thread with a checkpoint, and a cron."""
    assistant = http.post("/assistants", json={"graph_id": "a"}).json()["assistant_id"]
    steps = [{"updates": [{"values": {"messages": ["hi"]}, "as_node": "__start__"}]}]
    thread = http.post("/threads", json={"metadata": {"graph_id": "a"}, "supersteps": steps})
    thread = thread.json()["thread_id"]
    checkpoint = http.get(f"/threads/{thread}/state").json()["checkpoint_id"]
    cron = http.post(
        "/runs/crons", json={"assistant_id": assistant, "schedule": "0 0 1 1 *"}
    ).json()
    ids = {"assistant_id": assistant, "thread_id": thread, "checkpoint_id": checkpoint}
    return ids | {"cron_id": cron["cron_id"], "id": thread, "graph_id": "a", "namespace": "inner"}


def _with_run(http, ids):
    body = {"assistant_id": ids["assistant_id"], "after_seconds": 3600, "if_not_exists": "create"}
    reply = http.post(f"/threads/{ids['thread_id']}/runs", json=body)
    return ids | {"run_id": reply.json().get("run_id", str(uuid.uuid4()))}


def ordinary_request(http, method, template):
    """Return a path and the options of a request that succeeds."""
    ids = new_records(http)
    ids = _with_run(http, ids) if "{run_id}" in template or "cancel" in template else ids
    item = {"namespace": "a", "key": "a", "assistant_id": "a"}
    body = {"assistant_id": "a", "graph_id": "a", "schedule": "0 0 1 1 *", "version": 1}
    body |= {"thread_ids": [], "value": {}, "key": "a", "namespace": ["a"]}
    special = {
        "/assistants": {"graph_id": "a"},
        "/runs/batch": [{"assistant_id": "a"}],
        "/runs/cancel": {"status": "all"},
        "/threads/{thread_id}/state": {"values": {}, "as_node": "inner"},
        "/threads/{thread_id}/stream/events": {"channels": ["values"]},
    }
    if examples := ROWS[f"{method} {template}"].examples:
        body = examples[0]
    return template.format(**ids), {"json": special.get(template, body), "params": item}


class Maker:
    """Makes values for the schemas of one document."""

    def __init__(self, document, chance):
        self._schemas, self._chance, self.ids = document["components"]["schemas"], chance, {}

    def anything(self, depth=0):
        choose, size = self._chance.choice, range(self._chance.randrange(3))
        match choose(["text", "number", "other"] + ["list", "object", "object"] * (depth < 3)):
            case "text":
                return choose([*TEXTS, *self.ids.values()])
            case "number":
                return choose(NUMBERS)
            case "list":
                return [self.anything(depth + 1) for _ in size]
            case "object":
                return {choose(KEYS): self.anything(depth + 1) for _ in size}
        return choose([None, True, False, float("nan"), float("inf")])

    def value(self, schema, name=""):
        chance, kind = self._chance, schema.get("type")
        if "$ref" in schema:
            return self.value(self._schemas[schema["$ref"].rpartition("/")[2]], name)
        if chance.random() < 0.04:
            return self.anything()
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return self.value(chance.choice(options), name)
        if options := schema.get("enum") or ("const" in schema and [schema["const"]]):
            return chance.choice(options)
        if properties := schema.get("properties"):
            some = chance.sample([*properties], min(chance.randrange(4), len(properties)))
            keys = [*schema.get("required", ()), *some]
            return {key: self.value(properties[key], key) for key in keys}
        size = range(chance.randrange(4))
        match kind:
            case "object":
                return {chance.choice(KEYS): self.anything(1) for _ in size}
            case "array":
                return [self.value(schema.get("items", {}), name.removesuffix("s")) for _ in size]
            case "string":
                usual = self.ids.get(name) or (name == "schedule" and "0 0 1 1 *")
                return usual if usual and chance.random() < 0.9 else chance.choice(TEXTS)
            case "integer" | "number":
                return chance.choice(NUMBERS)
            case "boolean":
                return chance.random() < 0.5
            case "null":
                return None
        return self.anything()

    def altered(self, example):
        """Replace a part here and there, and now and then add a key."""
        if self._chance.random() < 0.07:
            return self.anything()
        if isinstance(example, list):
            return [*map(self.altered, example)]
        if isinstance(example, dict):
            more = {self._chance.choice(OPTIONS): self.anything()}
            more = more if self._chance.random() < 0.3 else {}
            return {key: self.altered(value) for key, value in example.items()} | more
        return example

    def request(self, template, operation):
        """Return a URL, and the options of a request."""
        in_path, query = {}, []
        for parameter in operation["parameters"]:
            name = parameter["name"]
            value = self.value(parameter["schema"], name)
            if parameter["in"] == "path":
                in_path[name] = _quoted(value) or "a"
            elif parameter["required"] or self._chance.random() < 0.3:
                values = value if isinstance(value, list) else [value]
                query += [f"{name}={_quoted(one)}" for one in values]
        options = {"headers": {"last-event-id": self._chance.choice(["", "-1", "1-1", "x"])}}
        if body := operation.get("requestBody"):
            body = body["content"]["application/json"]
            if examples := [example["value"] for example in body.get("examples", {}).values()]:
                options["content"] = json.dumps(self.altered(self._chance.choice(examples)))
            else:
                options["content"] = json.dumps(self.value(body["schema"]))
        return f"{template.format(**in_path)}?{'&'.join(query)}", options


def _quoted(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return quote(text, safe="", errors="surrogatepass")


class _Errors(logging.Handler):
    """Hears why requests failed, and of faults that no reply shows. A run itself may fail."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.heard = []

    def emit(self, record):
        is_of_sdk = record.name.startswith(("a2a.", "mcp."))  # They log a client's mistakes too.
        if not (is_of_sdk or str(record.msg).startswith("Run %s of thread %s failed")):
            self.heard.append(self.format(record)[-1500:])


def _is_internal_error(reply):
    """JSON-RPC reports one with the status 200."""
    return b'"code":-32603' in getattr(reply, "_content", b"")


def run(db, *, rounds, seed, paths=""):
    """Return a count of each status, and the requests that met a fault."""
    statuses, faults, errors = Counter(), [], _Errors()
    gc.collect()  # An earlier test's failed asyncio tasks would be logged as they are collected.
    logging.root.addHandler(errors)
    try:
        with serving(db) as (_, http):
            document = http.get("/openapi.json").json()
            maker = Maker(document, chance := random.Random(seed))
            operations = [(p, m, o) for p, by in document["paths"].items() for m, o in by.items()]
            operations = [found for found in operations if re.search(paths, found[0])]
            for _ in range(rounds):
                maker.ids = new_records(http)
                for template, method, operation in chance.sample(operations, len(operations)):
                    if "{run_id}" in template:
                        maker.ids = _with_run(http, maker.ids)
                    url, options = maker.request(template, operation)
                    try:
                        reply = send(http, method, url, **options)
                    except httpx.InvalidURL:  # It is too long to send.
                        continue
                    status = 500 if _is_internal_error(reply) else reply.status_code
                    statuses[status] += 1
                    if status >= 500 or errors.heard:
                        said = f"{method} {url[:300]} {options.get('content', '')[:600]}"
                        faults.append(f"{status} {said}\n{''.join(errors.heard)}")
                        errors.heard.clear()
                    if method == "delete" and status < 300:
                        maker.ids = new_records(http)
    finally:
        logging.root.removeHandler(errors)
    return statuses, faults


def main(rounds=500, seed=1, paths=""):
    logging.root.addHandler(logging.NullHandler())
    with Cluster() as postgres, tempfile.TemporaryDirectory() as folder:
        found = []
        for db in Path(folder, "db"), postgres.create_database():
            statuses, faults = run(db, rounds=int(rounds), seed=int(seed), paths=paths)
            print(*faults, sorted(statuses.items()), sep="\n\n")
            found += faults
    sys.exit(bool(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
