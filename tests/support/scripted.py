"""A chat model that follows a script, and short ways to write tool calls."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.utils.function_calling import convert_to_openai_tool


def call(name, id="1", /, **args):
    return {"name": name, "args": args, "id": id, "type": "tool_call"}


def asking(*calls, **state):
    """A state whose last message makes these calls."""
    return {"messages": [AIMessage("", tool_calls=list(calls))], **state}


def said(state):
    return [message.content for message in state["messages"]]


class Scripted(BaseChatModel):
    """Makes each turn's calls, then says "done". It notes what it read and its tools."""

    turns: list = []
    read: list = []
    offered: list = []

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, tools=()):
        self.read.append([message.content for message in messages])
        self.offered = [tool.get("function", tool).get("name", tool) for tool in tools]
        calls = self.turns.pop(0) if self.turns else []
        reply = AIMessage("" if calls else "done", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def bind_tools(self, tools):
        return self.bind(tools=[t if type(t) is dict else convert_to_openai_tool(t) for t in tools])

    def with_structured_output(self, schema):
        return RunnableLambda(lambda messages: {"read": said({"messages": messages})})
