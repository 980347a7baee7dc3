"""A2A, through the official SDK's client."""

import asyncio

import httpx
import pytest
from a2a import types as a2a
from a2a.helpers import get_artifact_text, get_data_parts, get_message_text
from a2a.utils import errors

from tests.protocols.talking import a2a_client, message, reply_of, send, state_of
from tests.support.serving import EMPTY, new_id


def get(client, task, **options):
    return client.get_task(a2a.GetTaskRequest(id=task.id, **options))


def cancel(client, task):
    return client.cancel_task(a2a.CancelTaskRequest(id=task.id))


def test_the_card_is_at_each_of_its_addresses(server):
    card = "/.well-known/agent-card.json"
    paths = "/a2a/agent", f"/a2a/agent{card}", f"{card}?assistant_id=agent"
    first, *others = (httpx.get(server.url + path, timeout=60).json() for path in paths)
    assert others == [first] * 2 and first["description"] == "Adds numbers, and repeats words."
    assert first["capabilities"]["streaming"] and "/a2a/" in first["url"]
    assert httpx.get(f"{server.url}/a2a/{new_id()}").status_code == 404


async def test_a_context_is_a_thread_and_each_task_keeps_its_own_reply(server):
    async with a2a_client(server, "agent") as client:
        first = await send(client, message("add 1 2", context_id=f"user:{new_id()}"))
        assert (state_of(first), reply_of(first)) == ("completed", "sum is 3")
        second = await send(client, message("more", context_id=first.context_id))
        said = [get_message_text(one) for one in second.history]
        assert said == ["add 1 2", "sum is 3", "more", "you said more"]
        assert await get(client, first) == first
        assert len((await get(client, second, history_length=1)).history) == 1

        listing = a2a.ListTasksRequest(context_id=first.context_id, page_size=1)
        page = await client.list_tasks(listing)
        listing.page_token = page.next_page_token
        last = await client.list_tasks(listing)
        assert [task.id for task in (*page.tasks, *last.tasks)] == [second.id, first.id]
        assert (last.total_size, last.next_page_token) == (2, "")
    with server.client() as sdk:
        assert len(sdk.threads.get_state(first.context_id)["values"]["messages"]) == 6


async def test_data_and_files_reach_the_graph(server):
    async with a2a_client(server, "gated") as client:
        task = await send(client, message({"tag": 7}))
        assert get_data_parts(task.artifacts[0].parts)[0]["log"] == ["begin 7", "end 7"]
        with pytest.raises(errors.ContentTypeNotSupportedError, match="tag"):
            await send(client, message("text"))
    async with a2a_client(server, "agent") as client:
        parts = [a2a.Part(text="see"), a2a.Part(raw=b"hi", media_type="image/png")]
        task = await send(client, message("", parts=parts))
    with server.client() as sdk:
        _, image = sdk.threads.get_state(task.context_id)["values"]["messages"][0]["content"]
        assert image == {"type": "image", "base64": "aGk=", "mime_type": "image/png"}


async def test_a_reply_is_streamed_while_it_is_written(server, gate):
    text, states = "", []
    async with a2a_client(server, "agent", streaming=True) as client:
        async for event in client.send_message(message(f"one {gate} two")):
            if event.HasField("artifact_update"):
                update = event.artifact_update
                text = (text if update.append else "") + get_artifact_text(update.artifact)
                if text == "you said one":
                    gate.touch()
            else:
                states.append(
                    state_of(event.task if event.HasField("task") else event.status_update)
                )
    assert text == "you said one two" and update.last_chunk
    assert states[1:] == ["working", "completed"]


async def test_a_question_is_a_task_that_needs_input(server):
    async with a2a_client(server, "interview") as client:
        task = await send(client, message("hi"))
        assert (state_of(task), get_message_text(task.status.message)) == (
            "input_required",
            "Name?",
        )
        answer = message("36", task)
        for _ in range(2):  # The repeat would fit the next question too.
            asking = await send(client, answer)
            assert (asking.id, get_message_text(asking.status.message)) == (task.id, "Age?")
        unfit = await send(client, message("old", task))
        assert state_of(unfit) == "input_required"
        assert "valid integer" in get_message_text(unfit.status.message)
        done = await send(client, message({"resume": 36}, task))
        assert (done.id, state_of(done), reply_of(done)) == (task.id, "completed", "next year 37")
        with pytest.raises(errors.UnsupportedOperationError):
            await send(client, message("more", task))


async def test_several_questions_are_answered_by_id_through_any_route(server):
    async with a2a_client(server, "twin") as client:
        task = await send(client, message(EMPTY))
        left, right = (data["id"] for data in get_data_parts(task.status.message.parts))
        with pytest.raises(errors.InvalidParamsError, match=left):
            await send(client, message("yes", task))
        assert state_of(await send(client, message({left: 1}, task))) == "input_required"
        with server.client() as sdk:
            sdk.runs.wait(task.context_id, "twin", command={"resume": {right: 2}})
        assert get_data_parts((await get(client, task)).artifacts[0].parts) == [{"log": [1, 2]}]


async def test_a_message_that_is_sent_twice_at_once_runs_once(server):
    request = message("hi", context_id=new_id())
    async with a2a_client(server, "agent") as client:
        first, *others = await asyncio.gather(*(send(client, request) for _ in range(4)))
    assert others == [first] * 3 and len(first.history) == 2


async def test_a_task_is_listed_although_its_assistant_has_just_changed(server):
    async with a2a_client(server, "agent") as client:
        await send(client, message("hi"))
        with server.client() as sdk:
            sdk.assistants.update("agent", metadata={"changed": True})
        task = await send(client, message("hi"))
        listed = await client.list_tasks(a2a.ListTasksRequest(context_id=task.context_id))
    assert [one.id for one in listed.tasks] == [task.id]


async def test_tasks_are_cancelled_and_rejoined(server, gate):
    async with a2a_client(server, "agent", polling=True) as client:
        running = await send(client, message(f"one {gate} two"))
        queued = await send(client, message("next", context_id=running.context_id))
        assert state_of(queued) == "submitted"
        assert state_of(await cancel(client, queued)) == "canceled"
    async with a2a_client(server, "agent", streaming=True) as client:
        async for event in client.subscribe(a2a.SubscribeToTaskRequest(id=running.id)):
            if event.HasField("artifact_update") and not event.artifact_update.append:
                assert state_of(await cancel(client, running)) == "canceled"
        assert state_of(event.status_update) == "canceled"
    async with a2a_client(server, "interview") as client:
        asking = await send(client, message("hi"))
        assert state_of(await cancel(client, asking)) == "canceled"
        with pytest.raises(errors.UnsupportedOperationError):
            await send(client, message("Ada", asking))
        left = await send(client, message("again", context_id=asking.context_id))
        await send(client, message("once more", context_id=asking.context_id))
        assert state_of(await get(client, left)) == "canceled"


async def test_failures_are_the_tasks_or_the_protocols(server):
    async with a2a_client(server, "boom") as client:
        task = await send(client, message(EMPTY))
        assert state_of(task) == "failed"
        assert get_message_text(task.status.message) == "ValueError: it broke"
        with pytest.raises(errors.TaskNotCancelableError):
            await cancel(client, task)
        for request in message(EMPTY, context_id="a/b"), message([1]), message("", parts=[]):
            with pytest.raises(errors.InvalidParamsError):
                await send(client, request)
    async with a2a_client(server, "agent") as client:
        for id in task.id, "x", f"{new_id()}:{new_id()}":
            with pytest.raises(errors.TaskNotFoundError):
                await client.get_task(a2a.GetTaskRequest(id=id))


def test_version_0_3_is_spoken_too(server):
    sent = {"role": "user", "messageId": new_id(), "parts": [{"kind": "text", "text": "hi"}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": sent}}
    task = httpx.post(f"{server.url}/a2a/agent", json=body).json()["result"]
    assert task["status"]["state"] == "completed"
    assert task["artifacts"][0]["parts"] == [{"kind": "text", "text": "you said hi"}]
