"""A support agent made by LangChain, with a helper agent, a tool that fails and an approval."""

import json
import re
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import ToolException, tool


class Scripted(BaseChatModel):
    """Says what its script gives for the question and the number of replies so far."""

    script: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _stream(self, messages, *args, **kwargs):
        asked = max(index for index, message in enumerate(messages) if message.type == "human")
        replies = sum(message.type == "ai" for message in messages[asked:])
        text, calls = self.script(messages[asked].text, messages[-1].text)[replies]
        for word in re.findall(r"\S+\s*", text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        chunks = [
            {"name": name, "args": json.dumps(args), "id": uuid4().hex, "index": index}
            for index, (name, args) in enumerate(calls.items())
        ]
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=chunks))

    def _generate(self, messages, *args, **kwargs):
        return generate_from_stream(self._stream(messages))


@tool
def search_policies(query: str) -> str:
    """Search the shop's policies."""
    return "Section 4.2: goods that arrive damaged are refunded in full within 30 days."


def policy_script(question, last):
    return [("", {"search_policies": {"query": "damaged on arrival"}}), (last, {})]


helper = create_agent(Scripted(script=policy_script), [search_policies])


@tool
def ask_policy_agent(question: str) -> str:
    """Ask what the shop's policy is."""
    return helper.invoke({"messages": [("user", question)]})["messages"][-1].text


@tool
def find_order(number: int) -> dict:
    """Look up an order."""
    if number == 500:
        raise ConnectionError("orders.internal refused the connection")
    return {"number": number, "item": "Copper kettle", "paid": 64.5, "delivered": "2 days ago"}


@tool
def track_parcel(number: int) -> str:
    """Ask the carrier about a parcel."""
    raise ToolException("The carrier has no record of this parcel.")


track_parcel.handle_tool_error = True


@tool
def refund(number: int, amount: float) -> str:
    """Pay a customer back."""
    return f"Refunded {amount:.2f} for order {number}."


def support_script(question, last):
    if not (found := re.search(r"\d+", question)):
        return [("Happy to help. What is the number of your order?", {})]
    order = {"number": int(found[0])}
    return [
        ("Sorry to hear that. Let me look it up.", {"find_order": order, "track_parcel": order}),
        ("", {"ask_policy_agent": {"question": "Do we refund damaged goods?"}}),
        ("That is covered, so I will refund it in full.", {"refund": order | {"amount": 64.5}}),
        (f"All done. {last}", {}),
    ]


agent = create_agent(
    Scripted(script=support_script),
    [find_order, track_parcel, ask_policy_agent, refund],
    middleware=[HumanInTheLoopMiddleware({"refund": True})],
)
