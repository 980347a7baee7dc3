"""The command protocol on the wire, and through the SDK for Python."""

import httpx
import pytest
from langchain_core.messages import AIMessageChunk

from surestep.server._commands.messages import Messages
from tests.protocols.talking import (
    command,
    data_of,
    ends_run,
    run_events,
    start,
    subscription,
    take_until,
)
from tests.support.serving import EMPTY, human, new_id, until


def is_delta(event):
    return event["method"] == "messages" and "delta" in event["params"]["data"]


def replies(events, depth=0):
    """Return each streamed message's text, as its deltas spell it."""
    texts = {}
    for data in data_of(events, "messages", depth):
        if data["event"] == "message-start":
            texts[data["id"]] = ""
        texts[data["id"]] += data.get("delta", {}).get("text", "")
    return [text for text in texts.values() if text]


def questions(events):
    asked = [event["params"]["data"] for event in events if event["method"] == "input.requested"]
    return {str(data["payload"]): data["interrupt_id"] for data in asked}


def respond(server, thread, id, response, **more):
    return command(server, thread, "input.respond", interrupt_id=id, response=response, **more)


def last_text(events):
    return data_of(events, "values")[-1]["messages"][-1]["content"]


def test_a_run_is_told_as_blocks_tools_and_subagents(server):
    events = run_events(server, start(server, "agent", human("delegate add 1 2")))
    assert [data["event"] for data in data_of(events, "lifecycle")] == ["running", "completed"]
    started, completed = data_of(events, "lifecycle", 1)
    assert started["cause"] == {"type": "toolCall", "tool_call_id": "task-1"}
    assert (completed["event"], completed["graph_name"]) == ("completed", "helper")
    assert (replies(events, 1), replies(events)) == (["sum is 3"], ["sum is sum is 3"])
    finished = [d for d in data_of(events, "messages") if d["event"] == "content-block-finish"]
    thought, call, _ = (data["content"] for data in finished)
    assert (thought["reasoning"], call["type"], call["name"]) == ("hm", "tool_call", "task")
    began, ended = data_of(events, "tools", 1)
    assert (began["tool_name"], began["input"]) == ("add", {"a": 1, "b": 2})
    assert (ended["event"], ended["output"]["content"]) == ("tool-finished", "3")
    assert [data["node"] for data in data_of(events, "updates")] == ["model", "tools", "model"]
    numbers = [event["seq"] for event in events]
    assert numbers == sorted(set(numbers)) and numbers[-1] < 2**53
    assert len({event["event_id"] for event in events}) == len(events)


def test_anthropics_chunks_give_one_block_for_each_call_of_either_kind():
    def chunk(block, **call):
        calls = [call | {"index": block["index"]}] if call else []
        about = {"model_provider": "anthropic"}
        return AIMessageChunk([block], id="m", tool_call_chunks=calls, response_metadata=about)

    def piece(index, text):
        return {"type": "input_json_delta", "partial_json": text, "index": index}

    chunks = [
        chunk({"type": "server_tool_use", "id": "s", "name": "search", "input": {}, "index": 0}),
        chunk(piece(0, '{"for": ')),
        chunk(piece(0, '"cats"}')),
        chunk({"type": "tool_use", "id": "c", "name": "add", "index": 1}, id="c", name="add"),
        chunk(piece(1, '{"a": '), args='{"a": '),
        chunk(piece(1, "1}"), args="1}"),
        AIMessageChunk([], id="m", chunk_position="last"),
    ]
    messages = Messages()
    events = [event for one in chunks for _, event in messages.add([], one.model_dump(), {})]
    assert [e["content"] for e in events if e["event"] == "content-block-finish"] == [
        {"type": "server_tool_call", "id": "s", "name": "search", "args": {"for": "cats"}},
        {"type": "tool_call", "id": "c", "name": "add", "args": {"a": 1}},
    ]


def test_every_connection_gives_an_event_the_same_id_and_number(server, gate):
    def marks(events):
        return [(event["event_id"], event["seq"]) for event in events]

    thread = start(server, "agent", human(f"one {gate} two"))
    with subscription(server, thread) as stream:
        live = take_until(stream, is_delta)
        gate.touch()
        live += take_until(stream, ends_run)
    assert marks(run_events(server, thread)) == marks(live)
    assert marks(run_events(server, thread, since=live[3]["seq"])) == marks(live[4:])
    lifecycle = [event for event in live if event["method"] == "lifecycle"]
    assert marks(run_events(server, thread, ["lifecycle"])) == marks(lifecycle)


def test_a_connection_spans_runs_and_a_new_one_skips_those_that_have_ended(server):
    thread = new_id()
    with subscription(server, thread) as stream:
        start(server, "agent", human("delegate first"), thread)
        first = take_until(stream, ends_run)
        start(server, "agent", human("second"), thread)
        second = take_until(stream, ends_run)
    assert second[0]["seq"] > first[-1]["seq"]
    assert replies(run_events(server, thread)) == ["you said second"]
    # A client that opens an earlier run's subagent gets that subagent's events, and no others.
    subagent = next(filter(None, (event["params"]["namespace"] for event in first)))
    again = run_events(server, thread, namespaces=[[], subagent], depth=0)
    assert (replies(again, 1), replies(again)) == (["you said first"], ["you said second"])


def test_channels_namespaces_and_depth_choose_events(server):
    thread = start(server, "nested", {})
    events = run_events(server, thread, ["custom", "lifecycle"])
    assert {event["method"] for event in events} == {"custom", "lifecycle"}
    assert data_of(events, "custom", 1) == [{"payload": {"from": "inner"}}]
    shallow = run_events(server, thread, namespaces=[[]], depth=0)
    assert not any(event["params"]["namespace"] for event in shallow)
    with subscription(server, thread, ["values"], namespaces=[["child"]]) as stream:
        inner = take_until(stream, lambda event: ">" in event["params"]["data"].get("trail", ""))
    assert all(event["params"]["namespace"] for event in inner)


def test_a_repeated_answer_does_not_reach_the_next_question(server):
    thread = start(server, "interview", human("hi"))
    name = questions(run_events(server, thread))["Name?"]
    assert respond(server, thread, name, "Ada")["type"] == "success"
    assert respond(server, thread, name, "Ada")["error"] == "no_such_interrupt"
    events = run_events(server, thread)
    assert data_of(events, "lifecycle")[-1]["event"] == "interrupted"
    assert respond(server, thread, name, "Ada")["error"] == "no_such_interrupt"
    respond(server, thread, questions(events)["Age?"], 36, update=human("by the way"))
    texts = [m["content"] for m in data_of(run_events(server, thread), "values")[-1]["messages"]]
    assert texts == ["hi", "hello Ada", "by the way", "next year 37"]


def test_questions_are_answered_together_and_in_subgraphs(server):
    thread = start(server, "twin", EMPTY)
    ids = questions(run_events(server, thread)).values()
    bare = command(server, thread, "run.start", assistant_id="twin", input="which?")
    assert bare["error"] == "invalid_argument" and all(id in bare["message"] for id in ids)
    answers = [{"interrupt_id": id, "response": r} for id, r in zip(ids, (False, None))]
    command(server, thread, "input.respond", responses=answers)
    assert data_of(run_events(server, thread), "values")[-1] == {"log": [False, None]}

    thread = start(server, "nested", {"pause": True})
    [asked] = data_of(run_events(server, thread), "input.requested", 1)
    respond(server, thread, asked["interrupt_id"], "yes")
    assert data_of(run_events(server, thread), "values")[-1]["trail"] == "in>yes>out"


def test_input_answers_an_open_question_unless_it_is_a_chat_message(server):
    thread = start(server, "interview", human("hi"))
    run_events(server, thread)
    events = run_events(server, start(server, "interview", human("never mind"), thread))
    assert (last_text(events), [*questions(events)]) == ("never mind", ["Name?"])
    assert last_text(run_events(server, start(server, "interview", "Ada", thread))) == "hello Ada"


@pytest.mark.parametrize(("graph", "error"), [("boom", "it broke"), ("broken", "no graph today")])
def test_a_failure_ends_the_run(server, graph, error):
    last = data_of(run_events(server, start(server, graph, EMPTY)), "lifecycle")[-1]
    assert last == {"event": "failed", "graph_name": graph, "error": error}


@pytest.mark.parametrize("strategy", ["interrupt", "rollback"])
def test_a_run_that_is_replaced_ends_before_the_next_begins(server, gate, strategy):
    thread = start(server, "agent", human(f"one {gate} two"))
    with subscription(server, thread) as stream:
        take_until(stream, is_delta)
        start(server, "agent", human("other"), thread, multitaskStrategy=strategy)
        stopped, second = take_until(stream, ends_run), take_until(stream, ends_run)
    assert data_of(stopped, "messages")[-1]["event"] == "error"
    assert data_of(stopped, "lifecycle")[-1]["event"] == "interrupted"
    assert last_text(second) == "you said other"


def test_runs_that_were_started_over_rest_are_shown(server):
    with server.client() as client:
        thread = client.threads.create()["thread_id"]
        marked = {"configurable": {"__event_streaming_v2": True}}
        options = {"config": marked, "stream_resumable": True, "stream_mode": "values"}
        client.runs.wait(thread, "agent", input=human("warm up"))
        assert replies(run_events(server, thread)) == ["you said warm up"]
        client.runs.create(thread, "agent", input=human("delegate add 1 2"), **options)
        assert len(data_of(run_events(server, thread), "tools", 1)) == 2


def test_bad_commands_get_the_protocols_errors(server):
    def error(method, thread=None, **params):
        return command(server, thread or new_id(), method, **params)["error"]

    assert error("state.fork") == "unknown_command"
    assert error("run.start") == error("run.start", assistant_id="nobody") == "invalid_argument"
    assert error("run.start", assistant_id="agent", config=[]) == "invalid_argument"
    assert error("input.respond") == error("input.respond", responses=[]) == "invalid_argument"
    assert error("input.respond", interrupt_id="a", response=1) == "no_such_run"
    url = f"{server.url}/threads/{new_id()}"
    for body in b"{", b"[]", b'{"id": "one", "method": "run.start"}':
        reply = httpx.post(f"{url}/commands", content=body)
        assert (reply.status_code, reply.json()["error"]) == (400, "invalid_argument")
    for filter in {}, {"channels": []}, {"channels": ["x"]}, {"channels": ["input"], "depth": -1}:
        assert httpx.post(f"{url}/stream/events", json=filter).status_code == 422


@pytest.mark.filterwarnings("ignore:.*threads.stream")
def test_the_sdk_for_python(server):
    with server.client() as client:
        with client.threads.stream(assistant_id="agent") as thread:
            thread.run.start(input=human("add 1 2"))
            call, answer = list(thread.messages)
            assert call.output.tool_calls[0]["args"] == {"a": 1, "b": 2}
            assert "".join(answer.text) == thread.output["messages"][-1]["content"] == "sum is 3"
        with client.threads.stream(assistant_id="nested") as thread:
            thread.run.start(input={"pause": True})
            assert until(lambda: thread.interrupts)[0]["value"] == "inner?"
            thread.run.respond("yes")
            assert thread.output["trail"] == "in>yes>out"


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
