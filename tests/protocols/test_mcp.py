"""MCP, through the official SDK's client."""

import asyncio
import json

import anyio.to_thread
import pytest
from mcp import MCPError
from mcp_types import ElicitResult

from tests.protocols.talking import mcp_client
from tests.support.serving import EMPTY, new_id, until


def texts(result):
    return [block.text for block in result.content]


def accept(answer):
    return ElicitResult(action="accept", content={"answer": answer})


async def refuse(context, form):
    return ElicitResult(action="decline")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_assistant_is_a_tool(server, mode):
    async with mcp_client(server, mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["agent"].description == "Adds numbers, and repeats words."
        assert tools["agent"].input_schema["properties"]["messages"]["type"] == "string"
        assert tools["echo"].input_schema["properties"]["text"]["type"] == "string"
        assert "broken" not in tools

        result = await client.call_tool("agent", {"messages": "add 1 2"})
        assert texts(result) == ["sum is 3"] and len(result.structured_content["messages"]) == 4
        chat = [{"role": "user", "content": "hi"}]
        assert texts(await client.call_tool("agent", {"messages": chat})) == ["you said hi"]
        result = await client.call_tool("echo", {"text": "a"})
        assert (
            json.loads(*texts(result)) == result.structured_content == {"text": "a", "reply": "A"}
        )
        assert texts(await client.call_tool("double", {"input": 4})) == ["8"]


async def test_no_assistant_takes_the_name_of_another(server):
    with server.client() as sdk:
        made = [sdk.assistants.create("echo", name=n)["assistant_id"] for n in ("agent", "é b")]
        async with mcp_client(server) as client:
            names = {tool.name for tool in (await client.list_tools()).tools}
            assert {"agent", f"agent_{made[0]}", "__b"} <= names
            assert texts(await client.call_tool("agent", {"messages": "a"})) == ["you said a"]
        for id in made:
            sdk.assistants.delete(id)


async def test_failures_are_the_tools_errors_or_the_protocols(server):
    async with mcp_client(server) as client:
        for name, arguments, said in [
            ("boom", EMPTY, "ValueError: it broke"),
            ("echo", {"text": 1}, "$.text: 1 is not of type 'string'"),
            ("interview", {"messages": "hi"}, 'cannot answer: ["Name?"]'),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and said in texts(result)[0]
        with pytest.raises(MCPError, match="no tool 'nobody'"):
            await client.call_tool("nobody")
        with pytest.raises(MCPError, match="cursor"):
            await client.list_tools(cursor="-1")
        with pytest.raises(MCPError, match="state"):
            await client.session.call_tool("echo", request_state="x")


async def test_the_user_answers_the_graphs_questions(server):
    async def fill_in(context, form):
        [(key, field)] = form.requested_schema["properties"].items()
        answer = {"Name?": "42", "Age?": 36}.get(form.message, '{"ok": true}')
        assert field["type"] == ("integer" if form.message == "Age?" else "string")
        return ElicitResult(action="accept", content={key: answer})

    async with mcp_client(server, elicitation_callback=fill_in) as client:
        assert texts(await client.call_tool("interview", {"messages": "hi"})) == ["next year 37"]
        both = await client.call_tool("twin", EMPTY)
        assert both.structured_content == {"log": [{"ok": True}] * 2}
    async with mcp_client(server, elicitation_callback=refuse) as client:
        assert (await client.call_tool("interview", {"messages": "hi"})).is_error


async def test_a_repeated_answer_does_not_reach_the_next_question(server):
    async with mcp_client(server, elicitation_callback=refuse) as client:

        def call(**more):
            arguments = {"messages": "hi"}
            return client.session.call_tool(
                "interview", arguments, allow_input_required=True, **more
            )

        asked = await call()
        answers = dict.fromkeys(asked.input_requests, accept("36"))
        answer = {"request_state": asked.request_state, "input_responses": answers}
        [form] = (await call(**answer)).input_requests.values()
        assert form.params.message == "Age?"
        with pytest.raises(MCPError, match="no open question"):
            await call(**answer)
    with server.client() as sdk:
        assert sdk.threads.get(asked.request_state, include=["ttl"])["ttl"]["ttl_minutes"] == 1440


async def test_a_call_leaves_no_thread_and_is_cancelled_with_its_client(server, gate):
    tag = new_id()
    with server.client() as sdk:

        def threads(status=None):
            found = sdk.threads.search(metadata={"graph_id": "gated"}, status=status, limit=100)
            return [thread for thread in found if (thread["values"] or {}).get("tag") == tag]

        async with mcp_client(server, elicitation_callback=refuse) as client:
            await client.call_tool("gated", {"tag": tag})
            assert not threads()
            call = asyncio.create_task(client.call_tool("gated", {"tag": tag, "gate": str(gate)}))
            await anyio.to_thread.run_sync(until, lambda: threads("busy"))
            call.cancel()
            await anyio.to_thread.run_sync(until, lambda: threads("interrupted"))
