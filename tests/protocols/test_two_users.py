"""Alice's threads and assistants look to Bob as if they did not exist, in each protocol."""

import httpx
import pytest
from a2a import types as a2a
from a2a.utils import errors
from mcp import MCPError

from tests.protocols.talking import (
    a2a_client,
    command,
    data_of,
    ends_run,
    mcp_client,
    message,
    options_for,
    run_events,
    send,
    start,
    state_of,
    subscription,
    take_until,
)
from tests.protocols.test_mcp import accept, refuse
from tests.support.serving import human, new_id


def test_commands(server):
    thread = start(server, "interview", human("secret"), user="alice")
    [asked] = data_of(run_events(server, thread, user="alice"), "input.requested")
    for id in thread, new_id():
        answer = {"interrupt_id": asked["interrupt_id"], "response": "Bob"}
        refusal = command(server, id, "input.respond", "bob", **answer)
        assert (refusal["error"], refusal["message"]) == ("no_such_run", f"Thread {id} not found.")
    taking = command(server, thread, "run.start", "bob", assistant_id="interview", input="Bob")
    assert taking["error"] == "no_such_run"
    with server.client("alice") as sdk:
        assert len(sdk.runs.list(thread)) == 1


def test_a_subscription_that_is_older_than_its_thread_shows_only_its_users_runs(server):
    thread = new_id()
    with subscription(server, thread, user="bob") as early:
        start(server, "agent", human("secret"), thread, user="alice")
        run_events(server, thread, user="alice")
        with subscription(server, thread, user="bob", namespaces=[[], ["tools"]]) as late:
            start(server, "agent", human("delegate secret"), thread, user="alice")
            run_events(server, thread, user="alice")
            with server.client("alice") as sdk:
                sdk.threads.delete(thread)  # It ends both streams, after all that they were sent.
            for stream in early, late:
                with pytest.raises(httpx.RemoteProtocolError):
                    take_until(stream, lambda event: True)
    with subscription(server, thread, user="bob") as own:
        start(server, "agent", human("mine"), thread, user="bob")
        assert "secret" not in str(take_until(own, ends_run))


async def test_mcp(server):
    with server.client("alice") as sdk:
        private = sdk.assistants.create("echo", name="private")["assistant_id"]
    async with mcp_client(server, "alice", elicitation_callback=refuse) as alice:
        assert not (await alice.call_tool("private", {"text": "a"})).is_error
        asked = await alice.session.call_tool("interview", {}, allow_input_required=True)
    async with mcp_client(server, "bob", elicitation_callback=refuse) as bob:
        names = {tool.name for tool in (await bob.list_tools()).tools}
        assert "echo" in names and "private" not in names
        with pytest.raises(MCPError, match="no tool"):
            await bob.call_tool("private", {"text": "a"})
        answers = dict.fromkeys(asked.input_requests, accept("Bob"))
        with pytest.raises(MCPError, match="not found"):
            await bob.session.call_tool(
                "interview", request_state=asked.request_state, input_responses=answers
            )
    assert httpx.get(f"{server.url}/a2a/{private}", **options_for("bob")).status_code == 404


async def test_a2a(server):
    first = message("secret", context_id=new_id())
    async with a2a_client(server, "interview", "alice") as alice:
        task = await send(alice, first)
        async with a2a_client(server, "interview", "bob") as bob:
            for attempt in (
                bob.get_task(a2a.GetTaskRequest(id=task.id)),
                bob.cancel_task(a2a.CancelTaskRequest(id=task.id)),
                send(bob, message("Bob", task)),
            ):
                with pytest.raises(errors.TaskNotFoundError):
                    await attempt
            with pytest.raises(errors.InvalidParamsError, match="not found"):
                await send(bob, first)
            assert (await bob.list_tasks(a2a.ListTasksRequest())).total_size == 0
        async with a2a_client(server, "interview", "bob", streaming=True) as bob:
            with pytest.raises(errors.TaskNotFoundError):
                await anext(bob.subscribe(a2a.SubscribeToTaskRequest(id=task.id)))
        [listed] = (await alice.list_tasks(a2a.ListTasksRequest())).tasks
        assert (listed.id, state_of(listed)) == (task.id, "input_required")


def test_a_stranger_gets_401(server):
    thread = f"/threads/{new_id()}"
    for path in f"{thread}/commands", f"{thread}/stream/events", "/mcp", "/a2a/agent":
        assert httpx.post(server.url + path, json={}, **options_for("eve")).status_code == 401
    assert httpx.get(f"{server.url}/a2a/agent", **options_for("eve")).status_code == 401
