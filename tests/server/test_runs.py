import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.serving import (
    EMPTY,
    ending_of,
    human,
    log_of,
    new_id,
    start_gated,
    status_of,
    ungated,
    until_at_gate,
)


def test_a_background_run_from_start_to_deletion(client, thread, gate):
    run = start_gated(client, thread, gate, metadata={"why": "test"})
    assert client.threads.get(thread)["status"] == "busy"
    assert client.runs.list(thread, select=["status"]) == [{"status": "running"}]
    gate.touch()
    assert client.runs.join(thread, run)["log"] == ["begin a", "end a"]
    assert client.runs.join(thread, run)["log"] == ["begin a", "end a"]
    assert client.threads.get(thread)["status"] == "idle"
    assert client.runs.get(thread, run)["metadata"]["why"] == "test"
    assert status_of(client.runs.cancel, thread, run) == 404
    client.runs.delete(thread, run)
    assert status_of(client.runs.get, thread, run) == 404


def test_a_run_without_a_thread_keeps_one_only_on_request(client):
    seen = client.runs.wait(None, "settings", input={}, headers={"Colour": "red"})["seen"]
    assert (seen["env"], seen["colour"]) == ("from-env-file", "red")
    assert status_of(client.threads.get, seen["thread_id"]) == 404
    kept = client.runs.wait(None, "settings", input={}, on_completion="keep")
    assert client.threads.get(kept["seen"]["thread_id"])["values"] == kept


def test_bad_requests(client, http, thread):
    assert status_of(client.runs.create, new_id(), "echo") == 404
    assert status_of(client.runs.create, thread, new_id()) == 404
    assert status_of(client.runs.create, thread, "no-such-graph") == 422
    assert status_of(client.runs.create, "x" * 256, "echo") == 422
    reply = http.post("/runs", json={"assistant_id": "echo", "durability": "never"})
    assert reply.status_code == 422 and reply.json()["detail"].startswith("durability:")
    assert http.post("/runs", content="{").status_code == 422


def test_a_failure_is_told_without_its_traceback(server, client, thread):
    failure = {"error": "ValueError", "message": "it broke"}
    reply = client.runs.wait(thread, "boom", input=EMPTY, raise_error=False)
    [run] = client.runs.list(thread)
    assert reply == client.runs.join(thread, run["run_id"]) == {"__error__": failure}
    record = client.threads.get(thread)
    assert (run["status"], record["status"], record["error"]) == ("error", "error", failure)
    assert "graphs.py" not in str(client.threads.get_state(thread))
    assert "graphs.py" in server.log


def test_messages_and_rich_values_are_plain_json(client, thread):
    messages = client.runs.wait(thread, "chat", input=human("add 2 3"))["messages"]
    assert [message["type"] for message in messages] == ["human", "ai", "tool", "ai"]
    assert messages[1]["tool_calls"][0]["args"] == {"a": 2, "b": 3}
    assert client.runs.wait(None, "rich", input={})["seen"] == {
        "model": {"x": 1},
        "dataclass": {"a": 1, "b": [2, 3]},
        "when": "2030-01-02T03:04:05+00:00",
        "uuid": "00000000-0000-0000-0000-000000000005",
        "set": [7],
        "enum": "red",
        "bytes": "aGk=",
        "nan": None,
        "keys": {"1": "one"},
        "huge": 2**70,
        "text": "line\nbreak \u2028 \U0001f600",
    }


def test_questions_are_answered_by_id(client, thread):
    left, right = client.runs.wait(thread, "twin", input=EMPTY)["__interrupt__"]
    paused = client.runs.wait(thread, "twin", command={"resume": {left["id"]: False}})
    assert paused["__interrupt__"] == [right]
    stale = {"command": {"resume": {left["id"]: 1}}, "strict_resume": True, "raise_error": False}
    assert (
        client.runs.wait(thread, "twin", **stale)["__error__"]["error"] == "UnknownInterruptError"
    )
    assert client.threads.get(thread)["status"] == "interrupted"
    assert client.runs.wait(thread, "twin", command={"resume": "b"}) == {"log": [False, "b"]}


def test_a_breakpoint_and_a_command(client, thread):
    client.runs.wait(thread, "review", input=EMPTY, interrupt_before=["approve"])
    assert client.threads.get(thread)["status"] == "interrupted"
    client.runs.wait(thread, "review")
    command = {"resume": "yes", "update": [["log", ["note"]]]}
    assert client.runs.wait(thread, "review", command=command)["log"][1:] == ["note", "yes", "sent"]
    command = {"goto": {"node": "send", "input": EMPTY}}
    assert client.runs.wait(thread, "review", command=command)["log"][-2:] == ["sent", "sent"]


def test_runs_queue_in_order_and_a_waiting_one_can_be_cancelled(client, thread, gate):
    start_gated(client, thread, gate)
    runs = [client.runs.create(thread, "gated", input=ungated(tag))["run_id"] for tag in "bcd"]
    assert status_of(client.runs.create, thread, "gated", multitask_strategy="reject") == 409
    client.runs.cancel(thread, runs[1], wait=True, params={"reason": "no need"})
    assert client.runs.get(thread, runs[1])["cancel_reason"] == "no need"
    gate.touch()
    log = client.runs.join(thread, runs[-1])["log"]
    assert log == [f"{word} {tag}" for tag in "abd" for word in ("begin", "end")]


def test_runs_that_meet_lose_no_update(client, thread):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: client.runs.wait(thread, "gated", input=ungated(n)), range(16)))
    log = log_of(client, thread)
    assert sorted(log[::2]) == sorted(f"begin {n}" for n in range(16))
    assert log[1::2] == [entry.replace("begin", "end") for entry in log[::2]]


def test_a_refused_request_takes_none_of_those_beside_it_along(client, thread, gate):
    def make(number):
        if number % 2:
            return status_of(client.runs.create, thread, "gated", multitask_strategy="reject")
        return client.threads.create(metadata={"beside": thread}) and 200

    start_gated(client, thread, gate)
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(make, range(40))) == [200, 409] * 20
    assert client.threads.count(metadata={"beside": thread}) == 20


def test_interrupting_keeps_finished_steps(client, thread, gate):
    run = start_gated(client, thread, gate)
    out = client.runs.wait(thread, "gated", input=ungated("b"), multitask_strategy="interrupt")
    assert out["log"] == ["begin a", "begin b", "end b"]
    assert ending_of(client, thread, run) == "interrupted"


def test_a_rollback_forgets_only_the_cancelled_run(client, thread, gate):
    client.runs.wait(thread, "gated", input=ungated("0"))
    run = start_gated(client, thread, gate)
    out = client.runs.wait(thread, "gated", input=ungated("b"), multitask_strategy="rollback")
    assert out["log"] == ["begin 0", "end 0", "begin b", "end b"]
    assert status_of(client.runs.get, thread, run) == 404


def test_a_rollback_leaves_a_copy_of_the_thread_whole(client, thread, gate):
    run = start_gated(client, thread, gate)
    copy = client.threads.copy(thread)["thread_id"]
    client.runs.cancel(thread, run, wait=True, action="rollback")
    assert (log_of(client, thread), log_of(client, copy)) == ([], ["begin a"])


def test_a_rollback_takes_back_an_answer(client, thread, gate):
    out = client.runs.wait(thread, "gated", input={"tag": "a", "gate": str(gate), "ask": True})
    wrong = {"resume": "wrong", "update": {"log": ["also wrong"]}}
    run = client.runs.create(thread, "gated", command=wrong)["run_id"]
    until_at_gate(client, thread)
    client.runs.cancel(thread, run, wait=True, action="rollback")
    assert log_of(client, thread) == ["begin a"]
    assert client.threads.get_state(thread)["interrupts"] == out["__interrupt__"]
    gate.touch()
    out = client.runs.wait(thread, "gated", command={"resume": "right"})
    assert out["log"] == ["begin a", "right", "end a"]


def test_a_delayed_run_holds_up_no_other(client, thread):
    late = client.runs.create(thread, "gated", input=ungated("late"), after_seconds=3600)
    began = time.monotonic()
    out = client.runs.wait(thread, "gated", input=ungated("soon"), after_seconds=0.3)
    assert out["log"] == ["begin soon", "end soon"] and time.monotonic() - began >= 0.3
    client.runs.cancel_many(thread_id=thread, run_ids=[late["run_id"]])
    assert client.threads.get(thread)["status"] == "idle"


def test_a_batch(client):
    bodies = [{"assistant_id": "echo", "input": {"text": t}, "on_completion": "keep"} for t in "ab"]
    runs = client.runs.create_batch(bodies)
    assert [client.runs.join(run["thread_id"], run["run_id"])["reply"] for run in runs] == [
        "A",
        "B",
    ]


def test_a_batch_that_is_refused_starts_no_run(client, thread):
    def body(id):
        return {"assistant_id": "gated", "input": ungated("a"), "thread_id": id}

    missing = "ffffffff" + new_id()[8:]
    assert status_of(client.runs.create_batch, [body(thread), body(missing)]) == 404
    assert client.runs.list(thread) == [] and client.threads.get(thread)["status"] == "idle"


def test_a_batch_keeps_its_order_on_one_thread(client, thread):
    def body(tag, **more):
        return {"assistant_id": "gated", "input": ungated(tag), "thread_id": thread, **more}

    bodies = [body("a"), body("b"), body("c", multitask_strategy="rollback"), body("d")]
    last = client.runs.create_batch(bodies)[-1]["run_id"]
    assert client.runs.join(thread, last)["log"] == ["begin c", "end c", "begin d", "end d"]


def test_joining_an_earlier_run_gives_its_own_result(client, thread):
    run = client.runs.create(thread, "echo", input={"text": "first"})["run_id"]
    client.runs.wait(thread, "echo", input={"text": "second"})
    assert client.runs.join(thread, run)["reply"] == "FIRST"


def test_a_result_larger_than_the_buffer_arrives(client):
    size = 9 * 2**20
    assert len(client.runs.wait(None, "echo", input={"text": "a" * size})["reply"]) == size


def test_a_graph_hears_its_own_servers_stream_as_it_happens(client, gate):
    assert client.runs.wait(None, "listener", input={"gate": str(gate)})["log"] == ["success"]


def test_a_graph_can_call_its_own_server(client):
    reply = {"text": "inside", "reply": "INSIDE"}
    assert client.runs.wait(None, "caller", input=EMPTY) == {"log": [reply, reply]}
