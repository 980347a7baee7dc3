"""Splits a topic into questions, answers them all at once, and writes one report.

    python examples/map_reduce_research.py "tidal power"

Needs langchain-openai, and reads OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL.
"""

import asyncio
import operator
import os
import sys
from typing import Annotated, TypedDict

from langchain_openai import ChatOpenAI

from surestep.graph import START, StateGraph
from surestep.types import RetryPolicy, Send

MAX_QUESTIONS = 5


class Research(TypedDict):
    topic: str
    questions: list[str]
    findings: Annotated[list[str], operator.add]
    report: str


def build_graph(checkpointer=None):
    # The graph does the retrying, one node at a time, so the client need not.
    model = ChatOpenAI(model=os.environ.get("OPENAI_MODEL", "gpt-4o-mini"), max_retries=0)

    async def plan(state):
        reply = await model.ainvoke(
            f"List up to {MAX_QUESTIONS} questions that a report on {state['topic']} must "
            "answer. Write one on each line, and nothing else."
        )
        questions = [line.strip() for line in reply.text.splitlines() if line.strip()]
        return {"questions": questions[:MAX_QUESTIONS] or [state["topic"]]}

    def spread(state):
        return [Send("research", question) for question in state["questions"]]

    async def research(question):
        reply = await model.ainvoke(f"Answer in three sentences: {question}")
        return {"findings": [f"{question}\n{reply.text}"]}

    async def write(state):
        notes = "\n\n".join(state["findings"])  # in the order of the questions
        reply = await model.ainvoke(f"Write a short report on {state['topic']} from:\n\n{notes}")
        return {"report": reply.text}

    builder = StateGraph(Research)
    builder.set_node_defaults(retry_policy=RetryPolicy(), timeout=120)
    builder.add_node(plan).add_node(research).add_node(write)
    builder.add_edge(START, "plan")
    builder.add_conditional_edges("plan", spread, ["research"])
    builder.add_edge("research", "write")
    return builder.compile(checkpointer)


async def main(topic):
    stream = build_graph().astream(
        {"topic": topic}, {"max_concurrency": 3}, stream_mode=["updates", "messages"]
    )
    async for mode, data in stream:
        if mode == "updates" and "research" in data:
            print("Answered:", data["research"]["findings"][0].splitlines()[0])
        elif mode == "messages" and data[1]["langgraph_node"] == "write":
            print(data[0].text, end="", flush=True)
    print()


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or "tidal power"))
