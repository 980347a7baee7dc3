"""A shop's assistant for `make serve`. Its model is scripted, so it needs no key.

Say "order 2 kettles": it streams its reply, calls a tool, and waits for your approval.
"""

import asyncio
import json
import re
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool

from surestep.graph import START, MessagesState, StateGraph
from surestep.prebuilt import ToolNode, tools_condition
from surestep.types import interrupt


@tool
def place_order(what: str) -> str:
    """Order something, once the customer agrees."""
    answer = interrupt(f"Order {what}? (yes or no)")
    return f"Ordered {what}." if answer in ("yes", True) else "Nothing was ordered."


class ScriptedModel(BaseChatModel):
    """Put a real model in its place, such as ``ChatOpenAI(...).bind_tools([place_order])``."""

    @property
    def _llm_type(self):
        return "scripted"

    def _stream(self, messages, *args, **kwargs):
        last, calls = messages[-1], []
        if last.type == "tool":
            text = last.text
        elif wish := re.search(r"order (.+)", last.text, re.IGNORECASE):
            text = "Let me get that ready for you."
            calls = [
                {"name": "place_order", "args": json.dumps({"what": wish[1]}), "id": uuid4().hex}
            ]
        else:
            text = 'I take orders. Try "order 2 kettles".'
        for word in re.findall(r"\S+\s*", text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=calls))

    async def _astream(self, messages, *args, **kwargs):
        for chunk in self._stream(messages):
            await asyncio.sleep(0.04)
            yield chunk

    def _generate(self, messages, *args, **kwargs):
        return generate_from_stream(self._stream(messages))


model = ScriptedModel()


async def reply(state: MessagesState):
    return {"messages": [await model.ainvoke(state["messages"])]}


graph = (
    StateGraph(MessagesState)
    .add_node(reply)
    .add_node("tools", ToolNode([place_order]))
    .add_edge(START, "reply")
    .add_conditional_edges("reply", tools_condition)
    .add_edge("tools", "reply")
    .compile()
)
