"""Tutorial programs in which a model calls tools."""

from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage

from surestep.graph import END, START, MessagesState, StateGraph
from surestep.graph.message import add_messages
from surestep.prebuilt import ToolNode, create_react_agent
from tests.support.fake_services import Reply, call
from tests.support.tutorials import bike_shop_tools, bike_shop_workflow, kinds, texts


def test_tool_loop_with_path_map(api, llm):
    api.play(
        [
            Reply(
                tool_calls=[("stock_level", {"part": "chain"}), ("stock_level", {"part": "bell"})]
            ),
            call("opening_hours", day="Friday"),
            "Chains yes, bells no. Come on Friday.",
        ]
    )
    app = bike_shop_workflow(llm).compile()

    result = app.invoke({"messages": [HumanMessage(content="Chain and bell?")], "verdict": ""})

    assert kinds(result["messages"]) == ["human", "ai", "tool", "tool", "ai", "tool", "ai"]
    assert result["messages"][-1].content == "Chains yes, bells no. Come on Friday."
    assert result["verdict"] == "end"
    assert api.requests[1].texts[-2:] == ["4 x chain", "0 x bell"]
    assert api.requests[2].last == "Friday: 9-17"


def test_tool_loop_with_prebuilt_tool_node(api, llm):
    class Desk(TypedDict):
        messages: Annotated[list, add_messages]

    tools = bike_shop_tools()
    model = llm.bind_tools(tools)
    builder = StateGraph(Desk)
    builder.add_node("clerk", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode(tools))
    builder.add_edge(START, "clerk")
    builder.add_conditional_edges(
        "clerk", lambda state: "tools" if state["messages"][-1].tool_calls else END
    )
    builder.add_edge("tools", "clerk")
    api.play(
        [
            call("rental_price", bikes="a few", hours=2),
            call("rental_price", bikes=3, hours=2),
            "That is 36 EUR.",
        ]
    )

    messages = builder.compile().invoke({"messages": [HumanMessage("Three bikes, two hours")]})[
        "messages"
    ]

    # Bad arguments go back to the model as an error, and it corrects itself.
    refused, priced = [m for m in messages if m.type == "tool"]
    assert refused.status == "error" and "bikes" in refused.content
    assert (priced.status, priced.name, priced.content) == ("success", "rental_price", "36 EUR")
    assert messages[-1].content == "That is 36 EUR."


def test_create_react_agent(api, llm):
    agent = create_react_agent(llm, bike_shop_tools())
    api.play([call("rental_price", bikes=7, hours=3), "The group pays 126 EUR."])

    result = agent.invoke({"messages": [HumanMessage(content="Seven bikes for three hours")]})

    assert list(result) == ["messages"]
    assert kinds(result["messages"]) == ["human", "ai", "tool", "ai"]
    assert texts(result["messages"][2:]) == ["126 EUR", "The group pays 126 EUR."]
    assert result["messages"][2].tool_call_id == result["messages"][1].tool_calls[0]["id"]
    assert api.requests[0].tools == ["stock_level", "opening_hours", "rental_price"]
    assert len(api.requests) == 2


def test_messages_state_with_dict_messages():
    def parrot(state: MessagesState):
        return {"messages": [{"role": "ai", "content": state["messages"][-1].content * 2}]}

    graph = StateGraph(MessagesState)
    graph.add_node(parrot)
    graph.add_edge(START, "parrot")
    graph.add_edge("parrot", END)
    graph = graph.compile()

    messages = graph.invoke({"messages": [{"role": "user", "content": "ahoy"}]})["messages"]

    assert [type(m) for m in messages] == [HumanMessage, AIMessage]
    assert texts(messages) == ["ahoy", "ahoyahoy"]
    assert len({m.id for m in messages} - {None}) == 2
