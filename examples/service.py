"""The shop assistant of approval_agent.py as a web service, with its threads in SQLite.

    uvicorn --app-dir examples service:app
    curl -N localhost:8000/threads/1/messages --json '{"text": "Refund order A1"}'
    curl localhost:8000/threads/1/approvals/ID --json '{"approved": true}'

Needs fastapi, uvicorn and langchain-openai. THREADS_DB names the database. Anyone who can reach
the service can use any thread, so put your own authentication in front of it.
"""

import os
from contextlib import aclosing, asynccontextmanager
from typing import Annotated

from approval_agent import build_graph
from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent

from surestep.checkpoint.sqlite import SqliteSaver
from surestep.errors import ThreadBusyError
from surestep.types import Command

BUSY = "This thread is busy with another request."


@asynccontextmanager
async def lifespan(app):
    async with SqliteSaver.from_conn_string(os.environ.get("THREADS_DB", "threads.db")) as saver:
        app.state.graph = build_graph(saver)
        yield


app = FastAPI(lifespan=lifespan)


def config_of(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def describe(question):
    return {"id": question.id, "question": question.value}


async def events(thread_id, input):
    """Run the graph. If the client leaves, this is cancelled, and the model's call with it."""
    modes = ["messages", "updates"]
    stream = app.state.graph.astream(input, config_of(thread_id), stream_mode=modes)
    try:
        async with aclosing(stream):
            async for mode, data in stream:
                if mode == "updates":
                    for question in data.get("__interrupt__", ()):
                        yield ServerSentEvent(event="approval", data=describe(question))
                elif data[1]["langgraph_node"] == "agent" and data[0].text:
                    yield ServerSentEvent(event="token", data=str(data[0].text))
    except ThreadBusyError:
        yield ServerSentEvent(event="error", data=BUSY)
    else:
        yield ServerSentEvent(event="done", data="")


async def no_open_calls(thread_id: str):
    """A model refuses a conversation in which a tool call has no result."""
    if "tools" in (await app.state.graph.aget_state(config_of(thread_id))).next:
        raise HTTPException(409, "Tool calls are open: answer their approvals, or continue.")


async def unfinished(thread_id: str):
    if not (await app.state.graph.aget_state(config_of(thread_id))).next:
        raise HTTPException(409, "This thread has nothing to continue.")


@app.get("/threads/{thread_id}")
async def read_thread(thread_id: str):
    state = await app.state.graph.aget_state(config_of(thread_id))
    return {
        "messages": [{"role": m.type, "text": m.text} for m in state.values.get("messages", ())],
        "approvals": [describe(question) for question in state.interrupts],
    }


@app.post(
    "/threads/{thread_id}/messages",
    response_class=EventSourceResponse,
    dependencies=[Depends(no_open_calls)],
)
async def send_message(thread_id: str, text: Annotated[str, Body(embed=True)]):
    async for event in events(thread_id, {"messages": [("user", text)]}):
        yield event


@app.post(
    "/threads/{thread_id}/continue",
    response_class=EventSourceResponse,
    dependencies=[Depends(unfinished)],
)
async def continue_thread(thread_id: str):
    """Go on from where a disconnect, an error or a restart left the thread."""
    async for event in events(thread_id, None):
        yield event


@app.post("/threads/{thread_id}/approvals/{approval_id}")
async def decide(thread_id: str, approval_id: str, approved: Annotated[bool, Body(embed=True)]):
    """A double click acts once, without a lock here.

    One run at a time owns a thread, and an answer reaches only the question with its id.
    """
    graph, config = app.state.graph, config_of(thread_id)
    if approval_id not in [question.id for question in (await graph.aget_state(config)).interrupts]:
        raise HTTPException(409, "This approval is not open.")
    try:
        await graph.ainvoke(Command(resume={approval_id: approved}), config)
    except ThreadBusyError:
        raise HTTPException(409, BUSY) from None
    return await read_thread(thread_id)
