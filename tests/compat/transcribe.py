"""Runs the scenarios of `agents`, and saves all that they show: ``transcribe.py FILE [NAME...]``.

It imports ``langgraph``, so it is on LangGraph under ``python`` and on surestep under
``surestep run``.
"""

import asyncio
import dataclasses
import json
import re
import sys

from agents import HEARD, SCENARIOS
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

MODES = ["values", "updates", "messages", "custom", "tools"]
RANDOM = re.compile(
    r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|input_value=.*"
    r"|\d{4}-\d\d-\d\dT[\d:.+]+"
)
LABELS = ("langgraph_node", "langgraph_step", "langgraph_path", "lc_agent_name", "ls_integration")


def plain(value):
    """Turn a value into JSON, without what differs from run to run."""
    if isinstance(value, dict):
        if "langgraph_node" in value:
            value = {key: value.get(key) for key in LABELS}
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or isinstance(value, bool | int):
        return value
    if isinstance(value, str):
        return RANDOM.sub("*", value)
    if hasattr(value, "model_dump"):
        return [type(value).__name__, plain(value.model_dump(exclude_defaults=True))]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return [type(value).__name__, plain(fields)]
    return type(value).__name__


async def invoke(agent, input, options):
    return [agent.invoke(input, **options)]


async def stream(agent, input, options):
    return [*agent.stream(input, stream_mode=MODES, subgraphs=True, **options)]


async def astream(agent, input, options):
    chunks = agent.astream(input, stream_mode=MODES, subgraphs=True, version="v2", **options)
    return [chunk async for chunk in chunks]


async def astream_events(agent, input, options):
    names, events = {}, []
    async for event in agent.astream_events(input, **options):
        names[event["run_id"]] = event["name"]
        parents = [names.get(parent) for parent in event["parent_ids"]]
        events.append([event["event"], event["name"], parents, sorted(event["tags"])])
    return events


WAYS = invoke, stream, astream, astream_events


async def converse(way, name):
    """Take two turns, and see each through its pauses."""
    build, answers, parallel, options = SCENARIOS[name]
    agent = build(checkpointer=InMemorySaver(), store=InMemoryStore())
    config = {"configurable": {"thread_id": "1"}, **options.get("config", {})}
    given = {"config": config, "context": options.get("context")}
    answers, shown = list(answers), []
    HEARD.clear()
    for text in ("Write to ann@example.com.", "Again."):
        # After a failure only surestep would close the open tool calls, so the input does.
        last = agent.get_state(config).values.get("messages", [])[-1:]
        calls = [call for message in last for call in getattr(message, "tool_calls", ())]
        closing = [{"role": "tool", "content": "-", "tool_call_id": call["id"]} for call in calls]
        input = {"messages": [*closing, ("user", text)], **options.get("input", {})}
        while True:
            try:
                chunks = plain(await way(agent, input, given))
            except Exception as error:
                shown.append(f"raised {type(error).__name__}")
                break
            shown += sorted(chunks, key=json.dumps) if parallel else chunks
            state = agent.get_state(config)
            if not state.next and not state.interrupts:
                break
            input = Command(resume=answers.pop(0)) if state.interrupts else None
    history = [
        [state.metadata["step"], state.values, state.next, state.interrupts]
        for state in agent.get_state_history(config)
    ]
    heard = sorted(HEARD) if parallel else HEARD
    return {"shown": shown, "history": plain(history), "heard": plain(heard)}


def describe(name):
    agent = SCENARIOS[name][0]()
    drawing = agent.get_graph()
    schemas = agent.get_input_jsonschema(), agent.get_output_jsonschema()
    return {
        "nodes": [[node.name, node.metadata] for node in drawing.nodes.values()],
        "edges": sorted([edge.source, edge.target, edge.conditional] for edge in drawing.edges),
        "keys": [[sorted(s["properties"]), sorted(s.get("required", ()))] for s in schemas],
        "subgraphs": [name for name, _ in agent.get_subgraphs()],
    }


if __name__ == "__main__":
    file, *names = sys.argv[1:]
    transcripts = {"engine": StateGraph.__module__.partition(".")[0]}
    for name in names or SCENARIOS:
        transcripts[name] = {"describe": describe(name)}
        for way in WAYS:
            transcripts[name][way.__name__] = asyncio.run(converse(way, name))
    with open(file, "w") as out:
        json.dump(transcripts, out, sort_keys=True)
