"""Each request may reach another server, and a server may be killed in the middle of a run."""

from types import SimpleNamespace

import anyio.to_thread
import pytest
from a2a import types as a2a

from tests.protocols import test_a2a, test_commands, test_mcp
from tests.protocols.talking import (
    CONFIG,
    a2a_client,
    data_of,
    ends_run,
    message,
    reply_of,
    run_events,
    send,
    start,
    subscription,
    take_until,
)
from tests.protocols.test_commands import is_delta, last_text, replies
from tests.support.fleet import RoundRobin
from tests.support.serving import Server, human, new_id


@pytest.fixture(scope="module")
def pair(tmp_path_factory, postgres):
    """Two servers that share only a database, so that neither hears the other's events."""
    arguments = tmp_path_factory.mktemp("pair"), "--config", CONFIG, "--db"
    db = postgres.create_database()
    with Server(*arguments, db) as one, Server(*arguments, db) as other:
        yield one, other


@pytest.fixture(scope="module")
def server(pair):
    with RoundRobin([int(one.url.rpartition(":")[2]) for one in pair]) as proxy:
        yield SimpleNamespace(url=proxy.url, client=pair[0].client)


test_commands_answers = test_commands.test_a_repeated_answer_does_not_reach_the_next_question
test_mcp_questions = test_mcp.test_the_user_answers_the_graphs_questions
test_a2a_questions = test_a2a.test_a_question_is_a_task_that_needs_input
test_a2a_repeats = test_a2a.test_a_message_that_is_sent_twice_at_once_runs_once


def test_a_run_on_another_server_is_shown_without_its_tokens(pair, gate):
    one, other = pair
    thread = start(one, "agent", human(f"one {gate} two"))
    with subscription(other, thread) as stream:
        began = take_until(stream, lambda event: True)
        gate.touch()
        far = began + take_until(stream, ends_run)
    near = run_events(one, thread)
    assert replies(far) == replies(near) == [last_text(far)] == ["you said one two"]
    assert [far[i]["event_id"] for i in (0, -1)] == [near[i]["event_id"] for i in (0, -1)]


async def test_runs_outlive_their_server(tmp_path, gate):
    with Server(tmp_path, "--config", CONFIG, "--db", tmp_path / "server.db") as alone:
        thread = start(alone, "agent", human(f"one {gate} two"), new_id())
        with subscription(alone, thread) as stream:
            before = take_until(stream, is_delta)
        async with a2a_client(alone, "agent", polling=True) as client:
            task = await send(client, message(f"three {gate} four"))
        alone.kill()
        await anyio.to_thread.run_sync(alone.start)
        async with a2a_client(alone, "agent", streaming=True) as client:
            async for _ in client.subscribe(a2a.SubscribeToTaskRequest(id=task.id)):
                gate.touch()
            task = await client.get_task(a2a.GetTaskRequest(id=task.id))
        after = run_events(alone, thread, since=before[-1]["seq"])
    assert reply_of(task) == "you said three four"
    assert last_text(after) == replies(after)[-1] == "you said one two"
    assert data_of(after, "lifecycle")[-1]["event"] == "completed"
