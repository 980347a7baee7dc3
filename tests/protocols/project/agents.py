"""Chats for the protocols' clients. The other graphs are those of the server's tests."""

import asyncio
import json
from pathlib import Path

from graphs import ScriptedModel, add, chain
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt


class Model(ScriptedModel):
    """It hands "delegate TEXT" to a subagent. At a word that is a path, it waits for that file."""

    def bind_tools(self, tools, **options):
        return self

    def _script(self, messages):
        verb, _, rest = messages[-1].text.partition(" ")
        if verb != "delegate":
            return super()._script(messages)
        args = json.dumps({"description": rest, "subagent_type": "helper"})
        call = {"name": "task", "id": f"task-{len(messages)}", "args": args, "index": 0}
        thoughts = [[{"type": "reasoning", "reasoning": part, "index": 0}] for part in ("h", "m")]
        return [*map(AIMessageChunk, thoughts), AIMessageChunk("", tool_call_chunks=[call])]

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for chunk in self._script(messages):
            await asyncio.sleep(0)
            if not (word := chunk.text.strip()).startswith("/"):
                yield ChatGenerationChunk(message=chunk)
            while word.startswith("/") and not Path(word).exists():
                await asyncio.sleep(0.02)


helper = create_agent(Model(), [add], name="helper")


@tool
async def task(description: str, subagent_type: str) -> str:
    """Hand work to a subagent."""
    return (await helper.ainvoke({"messages": [("user", description)]}))["messages"][-1].text


agent = create_agent(Model(), [add, task])


async def ask_name(state: MessagesState):
    return {"messages": [AIMessage(f"hello {interrupt('Name?')}")]}


async def ask_age(state: MessagesState):
    return {"messages": [AIMessage(f"next year {interrupt('Age?', response_schema=int) + 1}")]}


interview = chain(MessagesState, name=ask_name, age=ask_age)


# panel: one node streams two messages at once.
async def call_model(state: MessagesState):
    return {"messages": [await Model().ainvoke(state["messages"])]}


def to_speakers(state: MessagesState):
    return [Send("model", {"messages": [("user", words)]}) for words in ("a b c", "x y z")]


panel = StateGraph(MessagesState).add_node("model", call_model)
panel = panel.add_conditional_edges(START, to_speakers).compile()


@entrypoint()
async def double(number: int) -> int:
    return 2 * number


def broken(config):
    raise ValueError("no graph today")
