"""Uses langmem, trustcall or langgraph-bigtool: ``libraries.py URL NAME...``.

It prints what each function that is named returns, on either engine. The model is at ``URL``.
"""

import asyncio
import json
import sys

from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.prebuilt import create_react_agent
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, Field
from transcribe import plain

url, *names = sys.argv[1:]
model = ChatOpenAI(model="any", api_key="unused", base_url=url, max_retries=0)
TOPICS = ("bike", "price", "weather")


def new_store():
    def embed(texts):
        return [[0.01 + text.lower().count(topic) for topic in TOPICS] for text in texts]

    return InMemoryStore(index={"embed": embed, "dims": len(TOPICS)})


def texts(messages):
    return [[message.type, message.text] for message in messages]


class Rider(BaseModel):
    """Somebody who rents a bike."""

    name: str
    age: int = Field(ge=0)


def extraction():
    """trustcall has the model patch a call that is not valid, and then an existing record."""
    from trustcall import create_extractor

    extractor = create_extractor(model, tools=[Rider], tool_choice="Rider")
    first = extractor.invoke("Ada is 36.")
    existing = {"Rider": first["responses"][0].model_dump()}
    request = {"messages": [HumanMessage("She had a birthday.")], "existing": existing}
    second = asyncio.run(extractor.ainvoke(request))
    return [[result["attempts"], result["responses"][0].model_dump()] for result in (first, second)]


def memory_tools():
    """An agent saves a memory in one thread, and finds it in another."""
    from langmem import create_manage_memory_tool, create_search_memory_tool

    namespace = ("memories", "{user}")
    tools = [create_manage_memory_tool(namespace), create_search_memory_tool(namespace)]
    agent = create_react_agent(model, tools, store=new_store(), checkpointer=InMemorySaver())
    for thread, text in enumerate(["Remember my bike.", "What do I ride?"]):
        config = {"configurable": {"thread_id": thread, "user": "ada"}}
        messages = agent.invoke({"messages": text}, config)["messages"]
    return [[found["namespace"], found["value"]] for found in json.loads(messages[-2].text)]


def reflection():
    """A manager extracts memories after the run has ended, in a thread of langmem's."""
    from langmem import ReflectionExecutor, create_memory_store_manager

    store, futures = new_store(), []
    manager = create_memory_store_manager(model, schemas=[Rider], namespace=("riders", "{user}"))
    with ReflectionExecutor(manager, store=store) as executor:

        @entrypoint(store=store)
        def chat(text):
            futures.append(executor.submit({"messages": [HumanMessage(text)]}, after_seconds=0))

        chat.invoke("Grace is 45.", {"configurable": {"user": "grace", "thread_id": "1"}})
        futures[0].result()
    return [[item.namespace, item.value] for item in store.search(("riders",))]


def summary():
    """A hook replaces the start of a long chat with a summary, which the saver keeps."""
    from langgraph.prebuilt.chat_agent_executor import AgentState
    from langmem.short_term import SummarizationNode

    class State(AgentState):
        context: dict

    hook = SummarizationNode(
        model=model,
        token_counter=len,
        max_tokens=4,
        max_summary_tokens=1,
        output_messages_key="llm_input_messages",
    )
    agent = create_react_agent(
        model, [], pre_model_hook=hook, state_schema=State, checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": "1"}}
    for _ in range(3):
        agent.invoke({"messages": "Hello."}, config)
    state = agent.get_state(config).values
    return [len(state["messages"]), state["context"]["running_summary"].summary]


def many_tools():
    """bigtool looks a tool up in the store, and then calls it."""
    from langchain_core.tools import tool
    from langgraph_bigtool import create_agent

    @tool
    def price(bikes: int) -> int:
        """Give the price of a rental."""
        return bikes * 6

    @tool
    def weather() -> str:
        """Give the weather."""
        return "rain"

    store, registry = new_store(), {"price": price, "weather": weather}
    for key, known in registry.items():
        store.put(("tools",), key, {"description": known.description})
    agent = create_agent(model, registry, limit=1).compile(store=store)
    result = agent.invoke({"messages": "What do two cost?"})
    return [result["selected_tool_ids"], texts(result["messages"][-2:])]


print(json.dumps({name: plain(globals()[name]()) for name in names}))
