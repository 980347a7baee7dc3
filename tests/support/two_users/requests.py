"""What a user sends to each route.

An entry takes the sending `User`, and returns the request's ``json``, ``params`` or ``headers``.
The ids in the route's path are filled in, unless ``path`` has them. For ids elsewhere,
``me.target(kind)`` gives the record at which the request is aimed, which may be the other user's.
Put ``me.secret`` in every field that takes text, and ``me.label`` in those that are stored to be
searched by.
"""

from collections.abc import Callable
from typing import NamedTuple
from uuid import uuid4

NEVER = "0 0 29 2 *"


class Request(NamedTuple):
    route: str
    build: Callable
    claims: bool
    """Whether it makes the thread that it names. Its reply must tell if that id is taken."""
    lasts: Callable
    """Tells whether its reply stays open. Such a reply is only searched for markers."""
    about: str
    """Names the resources that it shows, as most routes do."""

    def __str__(self):
        return f"{self.route} {self.build.__name__}"


REQUESTS = []


def sends(*routes, claims=False, lasts=lambda me: False, about=None):
    def add(build):
        REQUESTS.extend(Request(route, build, claims, lasts, about or route) for route in routes)
        return build

    return add


@sends("GET /ok", "GET /live", "GET /ready", "GET /health", "GET /info", "GET /metrics")
@sends("GET /openapi.json", "GET /docs", "GET /inspector", "GET /inspector/")
@sends("GET /docs/{name}", "GET /inspector/static/{name}")
def public(me):
    name = "start.js" if "docs" in me.route else "index.html"
    return {"path": {"name": name}, "compared": "metrics" not in me.route}


@sends("GET /assistants/{assistant_id}", "GET /assistants/{assistant_id}/schemas")
@sends("GET /assistants/{assistant_id}/graph", "GET /assistants/{assistant_id}/subgraphs")
@sends("GET /a2a/{assistant_id}", "GET /a2a/{assistant_id}/.well-known/agent-card.json")
@sends("GET /threads/{thread_id}", "DELETE /threads/{thread_id}", "POST /threads/{thread_id}/copy")
@sends("GET /threads/{thread_id}/history", "GET /threads/{thread_id}/runs")
@sends("GET /threads/{thread_id}/runs/{run_id}", "DELETE /threads/{thread_id}/runs/{run_id}")
@sends("GET /runs/crons/{cron_id}", "DELETE /runs/crons/{cron_id}")
@sends("GET /inspector/api/about", "GET /inspector/api/shape/{assistant_id}")
def nothing_more(me):
    return {}


def metadata(me):
    """It may pose as the other user's, or be what a handler would have put there."""
    posing = {"owner": me.other_identity, "teams": me.pick([], ["red"])}
    return {"label": me.label} | ({} if me.style.trusts_metadata else me.some(**posing))


def search(me, **more):
    wanted = me.pick({}, {}, {"owner": me.other_identity}, {"teams": []}, {"teams": {}})
    return {"metadata": wanted, "limit": me.pick(2, 50), **me.some(**more)}


def settings(me):
    elsewhere = {"thread_id": me.any("thread_id"), "note": me.secret}
    elsewhere["look_at"] = me.any("thread_id")
    config = {"tags": [me.secret], "run_name": me.secret, "metadata": {"note": me.label}}
    config["max_concurrency"] = 1  # Parallel tasks would end in an order of their own.
    return me.pick(
        {"config": config | {"configurable": elsewhere}},
        {"config": config | elsewhere},
        {"config": config, "context": elsewhere},
    )


# Assistants


def assistant(me):
    texts = {"name": f"label_of_{me.name}", "description": me.secret}
    return {"graph_id": "g", "metadata": metadata(me), **texts, **settings(me)}


@sends("POST /assistants", "PATCH /assistants/{assistant_id}")
def make_or_change_assistant(me):
    return {"json": assistant(me)}


@sends("POST /assistants", claims=True)
def claim_assistant(me):
    named = {"assistant_id": me.target("assistant_id"), "if_exists": "do_nothing"}
    return {"json": assistant(me) | named}


@sends("POST /assistants/search", "POST /assistants/count")
def search_assistants(me):
    return {"json": search(me, graph_id="g", name="label")}


@sends("POST /assistants/{assistant_id}/versions", "POST /assistants/{assistant_id}/latest")
def versions(me):
    return {"json": {"version": 1} if me.route.endswith("latest") else {}}


@sends("GET /assistants/{assistant_id}/subgraphs/{namespace}")
def subgraph(me):
    return {"path": {"namespace": "inner"}}


@sends("DELETE /assistants/{assistant_id}")
def delete_assistant(me):
    return {"params": me.some(delete_threads=True)}


# Threads


def update(me):
    command = {"update": {"text": me.secret}}
    return {"as_node": "work", **me.pick({"values": {"text": me.secret}}, {"command": command})}


def checkpoint(me):
    return {key: me.any(key) for key in ("thread_id", "checkpoint_id")}


@sends("POST /threads")
def make_thread(me):
    more = me.some(supersteps=[{"updates": [update(me)]}], ttl={"ttl": 600}, thread_id=str(uuid4()))
    return {"json": {"metadata": metadata(me) | {"graph_id": "g"}, **more}}


@sends("POST /threads", claims=True)
def claim_thread(me):
    named = {"thread_id": me.target("thread_id"), "if_exists": "do_nothing"}
    return {"json": {"metadata": {"graph_id": "g"}, **named}}


@sends("POST /threads/search", "POST /threads/count")
def search_threads(me):
    ids = [me.any("thread_id"), me.target("thread_id")]
    values = me.pick({"then": "ask"}, {"log": []})
    return {"json": search(me, ids=ids, values=values, extract={"said": "values.text"})}


@sends("POST /threads/prune")
def prune(me):
    strategy = me.pick("delete", "keep_latest")
    return {"json": {"thread_ids": [me.target("thread_id")], "strategy": strategy}}


@sends("PATCH /threads/{thread_id}")
def change_thread(me):
    return {"json": {"metadata": metadata(me), **me.some(ttl={"ttl": 900})}}


@sends("GET /threads/{thread_id}/state", "GET /threads/{thread_id}/state/{checkpoint_id}")
def read_state(me):
    return {"params": me.some(subgraphs=True)}


@sends("POST /threads/{thread_id}/state/checkpoint", "POST /threads/{thread_id}/history")
def read_checkpoints(me):
    return {"json": me.some(checkpoint=checkpoint(me))}


@sends("POST /threads/{thread_id}/state")
def edit_state(me):
    me.targets_pending_run = False
    return {"json": update(me) | me.some(checkpoint=checkpoint(me))}


@sends("GET /threads/{thread_id}/stream", lasts=lambda me: True)
def watch_thread(me):
    return {"params": {"stream_mode": "run_modes,state_update"}, "headers": {"last-event-id": "-1"}}


# Runs


def run(me):
    then = me.pick("stop", "ask", "fail", "look")
    given = {"text": me.secret, "then": then}
    send = {"node": "work", "input": {"text": me.secret}}
    command = {"resume": me.secret} | me.some(update=given, goto=send)
    return {
        "assistant_id": me.pick("g", me.any("assistant_id")),
        "metadata": metadata(me),
        "stream_mode": ["values", "custom", me.pick("updates", "debug")],
        **me.pick({"input": given}, {"input": given}, {"command": command}),
        **me.pick({}, {}, {}, {"checkpoint": checkpoint(me)}, {"webhook": f"/hook?{me.secret}"}),
        **settings(me),
        **me.some(stream_resumable=True, on_completion="keep", multitask_strategy="interrupt"),
    }


@sends("POST /runs", "POST /runs/wait", "POST /runs/stream", "POST /threads/{thread_id}/runs")
@sends("POST /threads/{thread_id}/runs/wait", "POST /threads/{thread_id}/runs/stream")
def start_run(me):
    return {"json": run(me), "headers": {"x-note": me.secret}}


@sends("POST /threads/{thread_id}/runs/wait", claims=True)
def claim_by_running(me):
    return {"json": {"assistant_id": "g", "input": {}, "if_not_exists": "create"}}


@sends("POST /runs/wait")
def run_assistant(me):
    return {"json": {"assistant_id": me.target("assistant_id"), "input": {"text": me.secret}}}


@sends("POST /runs/wait")
def look_from_a_node(me):
    context = {"look_at": me.target("thread_id")}
    return {"json": {"assistant_id": "g", "input": {"then": "look"}, "context": context}}


@sends("POST /runs/batch")
def start_batch(me):
    return {"json": [run(me) | {"thread_id": me.target("thread_id")}]}


@sends("POST /threads/{thread_id}/runs/{run_id}/cancel")
def cancel(me):
    return {"params": {"action": me.pick("interrupt", "rollback"), "reason": me.secret}}


@sends("POST /runs/cancel")
def cancel_named(me):
    return {"json": {"thread_id": me.target("thread_id"), "run_ids": [me.target("run_id")]}}


@sends("POST /runs/cancel")
def cancel_all(me):
    return {"json": {"status": "all"}, "params": {"reason": me.secret}}


@sends(
    "GET /threads/{thread_id}/runs/{run_id}/join",
    "GET /threads/{thread_id}/runs/{run_id}/stream",
    lasts=lambda me: me.targets_pending_run,
)
def join(me):
    return {"headers": {"last-event-id": "-1"}}


# Crons


@sends("POST /runs/crons", "POST /threads/{thread_id}/runs/crons")
def make_cron(me):
    return {"json": run(me) | {"schedule": NEVER, "enabled": True, "timezone": "Asia/Tokyo"}}


@sends("PATCH /runs/crons/{cron_id}")
def change_cron(me):
    change = me.pick({"input": {"text": me.secret}}, {"schedule": "0 1 29 2 *"})
    return {"json": change | {"metadata": metadata(me)}}


@sends("POST /runs/crons/search", "POST /runs/crons/count")
def search_crons(me):
    return {"json": search(me, thread_id=me.target("thread_id"))}


# The store


def namespace(me):
    return [me.other_identity if me.intrudes else me.identity, "notes"]


@sends("PUT /store/items")
def put_item(me):
    item = {"namespace": namespace(me), "key": me.pick("last", me.label)}
    return {"json": item | {"value": {me.secret: me.secret}, "index": [me.secret]}}


@sends("GET /store/items")
def get_item(me):
    return {"params": {"namespace": me.pick("notes", ".".join(namespace(me))), "key": "last"}}


@sends("DELETE /store/items")
def delete_item(me):
    return {"json": {"namespace": me.pick(["notes"], namespace(me)), "key": "last"}}


@sends("POST /store/items/search")
def search_items(me):
    return {"json": {"namespace_prefix": me.pick([], namespace(me)[:1])}}


@sends("POST /store/namespaces")
def list_namespaces(me):
    return {"json": {"prefix": me.pick([], ["*"], namespace(me)[:1])}}


# The inspector


@sends("GET /inspector/api/threads", "GET /inspector/api/list_revision")
def inspect_threads(me):
    return {"params": me.some(q="secret")}


def step(me):
    me.targets_pending_run = False
    return {"thread": me.target("thread_id"), "step": me.target("checkpoint_id")}


@sends(*(f"GET /inspector/api/{name}" for name in ("thread", "revision", "metadata", "above")))
@sends(*(f"GET /inspector/api/{name}" for name in ("steps", "step", "value")))
def inspect_thread(me):
    return {"params": step(me) | {"path": "[]", "whole": True}}


@sends("POST /inspector/api/edit")
def edit_in_inspector(me):
    return {"json": step(me) | {"key": "text", "value": me.secret}}


# The command protocol


def command(method, **params):
    return {"json": {"id": 1, "method": method, "params": params}}


@sends("POST /threads/{thread_id}/commands", claims=True)
def start_by_command(me):
    return command("run.start", assistant_id="g", input=me.pick(None, {"then": "stop"}))


@sends("POST /threads/{thread_id}/commands")
def answer_by_command(me):
    me.targets_pending_run = False
    return command("input.respond", interrupt_id=me.target("question"), response=me.secret)


@sends("POST /threads/{thread_id}/stream/events", lasts=lambda me: True)
def subscribe(me):
    channels = ["values", "updates", "custom", "lifecycle", "input", "checkpoints"]
    return {"json": {"channels": channels, **me.some(namespaces=[[], ["inner"]])}}


# MCP


def rpc(method, params, **headers):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    kinds = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    return {"json": body, "headers": kinds | {k.replace("_", "-"): v for k, v in headers.items()}}


def tool_call(name, **params):
    version, prefix = "2026-07-28", "io.modelcontextprotocol/"
    about = {"protocolVersion": version, "clientCapabilities": {"elicitation": {}}}
    params |= {"name": name, "_meta": {prefix + key: value for key, value in about.items()}}
    headers = {"mcp_protocol_version": version, "mcp_method": "tools/call", "mcp_name": name}
    return rpc("tools/call", params, **headers)


@sends("POST /mcp", "POST /mcp/", about="assistants")
def list_tools(me):
    return rpc("tools/list", {})


@sends("POST /mcp", about="assistants")
def call_tool(me):
    arguments = {"text": me.secret, "then": me.pick("stop", "ask")}
    return tool_call(f"label_of_{(me.other if me.intrudes else me).name}", arguments=arguments)


@sends("POST /mcp")
def answer_tool(me):
    me.targets_pending_run = False
    answers = {me.target("question"): {"action": "accept", "content": {"answer": me.secret}}}
    return tool_call("g", requestState=me.target("thread_id"), inputResponses=answers)


# A2A

TO_AGENT = "POST /a2a/{assistant_id}"


def to_agent(method, agent="g", **params):
    # How a stream begins depends on whether its run has begun by then.
    more = {"path": {"assistant_id": agent}, "compared": method != "SendStreamingMessage"}
    return rpc(method, params, a2a_version="1.0") | more


def message(me, data, **place):
    sent = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"data": data}], **place}
    return {"method": me.pick("SendMessage", "SendStreamingMessage"), "message": sent}


def task(me):
    return f"{me.target('thread_id')}:{me.target('run_id')}"


@sends("GET /.well-known/agent-card.json", about="assistants")
def agent_card(me):
    return {"params": {"assistant_id": me.target("assistant_id")}}


@sends(TO_AGENT)
def message_to_assistant(me):
    return to_agent(agent=me.target("assistant_id"), **message(me, {"text": me.secret}))


@sends(TO_AGENT, about="threads", claims=True)
def message_in_context(me):
    return to_agent(**message(me, {"then": "stop"}, contextId=me.target("thread_id")))


@sends(TO_AGENT, about="threads")
def answer_task(me):
    me.targets_pending_run = False
    return to_agent(**message(me, {"resume": me.secret}, taskId=task(me)))


@sends(TO_AGENT, about="threads")
def get_task(me):
    return to_agent("GetTask", id=task(me))


@sends(TO_AGENT, about="threads")
def cancel_task(me):
    return to_agent("CancelTask", id=task(me))


@sends(TO_AGENT, about="threads", lasts=lambda me: True)
def follow_task(me):
    return to_agent("SubscribeToTask", id=task(me))


@sends(TO_AGENT, about="threads")
def list_tasks(me):
    return to_agent("ListTasks", includeArtifacts=True, **me.some(contextId=me.target("thread_id")))
