"""Clients of the three protocols, each for one user of a server."""

import json
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx
import httpx2
import mcp
from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, new_data_part
from mcp.client.streamable_http import streamable_http_client

from tests.support.serving import PATIENCE, new_id

CONFIG = Path(__file__).parent / "project" / "langgraph.json"
CHANNELS = ["values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "custom"]


def options_for(user):
    return {"headers": {"Authorization": f"Bearer {user}"} if user else {}, "timeout": PATIENCE}


# The command protocol


def command(server, thread, method, user=None, **params):
    body = {"id": 1, "method": method, "params": params}
    url = f"{server.url}/threads/{thread}/commands"
    return httpx.post(url, json=body, **options_for(user)).raise_for_status().json()


def start(server, graph, input, thread=None, **params):
    """Return the thread's id."""
    thread = thread or new_id()
    reply = command(server, thread, "run.start", assistant_id=graph, input=input, **params)
    assert reply["type"] == "success", reply
    return thread


@contextmanager
def subscription(server, thread, channels=CHANNELS, user=None, **filter):
    """Lend an iterator of events, in which a heartbeat is None."""
    url, body = f"{server.url}/threads/{thread}/stream/events", {"channels": channels, **filter}
    with httpx.stream("POST", url, json=body, **options_for(user)) as reply:
        lines = (line for line in reply.raise_for_status().iter_lines() if line[:1] in ("d", ":"))
        yield (json.loads(line[5:]) if line[0] == "d" else None for line in lines)


def take_until(events, is_last):
    taken = []
    for event in filter(None, events):
        taken.append(event)
        if is_last(event):
            return taken
    raise AssertionError(f"The stream ended after {taken}")


def ends_run(event):
    is_root = event["method"] == "lifecycle" and not event["params"]["namespace"]
    return is_root and event["params"]["data"]["event"] != "running"


def run_events(server, thread, channels=CHANNELS, **filter):
    with subscription(server, thread, channels, **filter) as events:
        return take_until(events, ends_run)


def data_of(events, method, depth=0):
    chosen = [event["params"] for event in events if event["method"] == method]
    return [params["data"] for params in chosen if len(params["namespace"]) == depth]


# MCP


@asynccontextmanager
async def mcp_client(server, user=None, **options):
    async with httpx2.AsyncClient(**options_for(user)) as http:
        transport = streamable_http_client(f"{server.url}/mcp", http_client=http)
        async with mcp.Client(transport, **options) as client:
            yield client


# A2A


@asynccontextmanager
async def a2a_client(server, agent, user=None, **config):
    async with httpx.AsyncClient(**options_for(user)) as http:
        config = ClientConfig(httpx_client=http, **{"streaming": False, **config})
        yield await create_client(f"{server.url}/a2a/{agent}", config)


def message(content, task=None, **fields):
    part = a2a.Part(text=content) if isinstance(content, str) else new_data_part(content)
    fields = {"message_id": new_id(), "parts": [part], "task_id": task and task.id, **fields}
    return a2a.SendMessageRequest(message=a2a.Message(role=a2a.Role.ROLE_USER, **fields))


async def send(client, request):
    [reply] = [reply async for reply in client.send_message(request)]
    return reply.task


def state_of(task):
    return a2a.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def reply_of(task):
    return get_artifact_text(task.artifacts[0])
