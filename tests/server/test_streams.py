import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.serving import EMPTY, data, ending_of, events_in, human, new_id, start_gated


def hang_up(http, thread, gate, **body):
    """Leave a stream once its run waits. Return the run's id, and that of the last event."""
    body |= {"assistant_id": "gated", "input": {"tag": "a", "gate": str(gate)}}
    body["stream_mode"] = ["custom", "updates"]
    with http.stream("POST", f"/threads/{thread}/runs/stream", json=body) as reply:
        last = next(id for event, _, id in events_in(reply) if event == "custom")
        assert (
            reply.headers["location"] == reply.headers["content-location"] + "/stream?rejoin=true"
        )
        return reply.headers["content-location"].rpartition("/")[2], last


def test_a_stream_begins_with_metadata_and_ends_with_the_status(client):
    first, *_, error, end = client.runs.stream(None, "boom", input=EMPTY)
    assert (first.event, first.data["attempt"]) == ("metadata", 1)
    assert error[:2] == ("error", {"error": "ValueError", "message": "it broke"})
    assert end[:2] == ("end", {"run_id": first.data["run_id"], "status": "error"})


def test_the_modes_of_a_chat(client, thread):
    modes = ["messages", "messages-tuple", "tools", "events", "values", "checkpoints", "debug"]
    parts = list(client.runs.stream(thread, "chat", input=human("add 2 3"), stream_mode=modes))
    tokens = [m for m, _ in data(parts, "messages") if m["type"] != "tool" and m["content"]]
    assert [token["content"] for token in tokens] == ["sum", " is", " 5"]
    assert data(parts, "values")[-1]["messages"][-1]["id"] == tokens[0]["id"]
    so_far = [message["content"] for [message] in data(parts, "messages/partial")]
    assert [text for text in so_far if text][:3] == ["sum", "sum is", "sum is 5"]
    assert [message["type"] for [message] in data(parts, "messages/complete")] == ["tool"]
    started, ended = data(parts, "tools")
    assert (started["event"], started["input"]) == ("on_tool_start", {"a": 2, "b": 3})
    assert (ended["name"], ended["output"]["content"]) == ("add", "5")
    assert data(parts, "events")[-1]["event"] == "on_chain_end"
    state = client.threads.get_state(thread)
    assert data(parts, "checkpoints")[-1]["checkpoint"] == state["checkpoint"]
    assert "top-secret" not in str([parts, state, client.runs.list(thread)])


def test_subgraphs_show_only_on_request(client):
    def names(**options):
        parts = client.runs.stream(None, "nested", input={"pause": False}, **options)
        return [part.event.partition(":")[0] for part in parts][1:-1]

    assert names(stream_mode="updates") == ["updates"] * 2
    assert names(stream_mode="custom", stream_subgraphs=True) == ["custom|child"]
    for pause, last in (False, "completed"), (True, "interrupted"):
        parts = list(
            client.runs.stream(None, "nested", input={"pause": pause}, stream_mode="lifecycle")
        )
        assert [part.data["event"] for part in parts[1:-1]] == ["started", last]


def test_rejoining_loses_and_repeats_nothing(client, http, thread, gate):
    def join(after, **options):
        return list(client.runs.join_stream(thread, run, last_event_id=after, **options))

    run, last = hang_up(http, thread, gate, stream_resumable=True)
    gate.touch()
    rest, whole = join(last), join("-1")
    assert [list(update) for update in data(rest, "updates")] == [["wait"], ["last"]]
    assert whole[-len(rest) :] == rest and whole[-len(rest) - 1].id == last
    assert [part.event for part in join("-1", stream_mode="custom")] == [
        "metadata",
        "custom",
        "end",
    ]
    assert join(f"{10**17}-1")[0][:2] == ("gap", {"reason": "unknown_id"})
    assert join(None) == []


def test_a_client_that_comes_back_too_late_is_told_what_it_missed(client, http, thread):
    body = {"assistant_id": "boom", "input": EMPTY}
    back = http.post(f"/threads/{thread}/runs/stream", json=body).headers["location"]
    gap, error, end = events_in(http.get(back))
    assert (gap[0], error[1]["message"], end[1]["status"]) == ("gap", "it broke", "error")


def test_leaving_cancels_only_on_request(client, http, thread, gate):
    run, _ = hang_up(http, thread, gate, on_disconnect="cancel")
    assert ending_of(client, thread, run) == "interrupted"
    run, _ = hang_up(http, thread, gate)
    gate.touch()
    assert ending_of(client, thread, run) == "success"


def test_joining_an_unknown_run_gives_an_error_event(client, thread):
    assert [part.event for part in client.runs.join_stream(thread, new_id())] == ["error"]


def test_a_client_that_does_not_read_holds_up_nothing_and_is_told_of_the_gap(client, http, thread):
    body = {"assistant_id": "flood", "input": EMPTY, "stream_mode": "custom"}
    with http.stream("POST", f"/threads/{thread}/runs/stream", json=body) as reply:
        run = reply.headers["content-location"].rpartition("/")[2]
        assert ending_of(client, thread, run) == "success"
        text = reply.read()
    assert b"event: gap" in text and text.count(b"event: custom") < 60
    assert b'"number":59' in text and b"event: end" in text


def test_the_stream_of_a_thread_carries_its_runs_and_edits(client, http, thread, gate):
    modes = {"stream_mode": ["lifecycle", "state_update"]}
    with http.stream("GET", f"/threads/{thread}/stream", params=modes) as reply:
        run = start_gated(client, thread, gate)
        client.runs.cancel(thread, run, wait=True)
        client.threads.update_state(thread, {"tag": "b"})
        client.threads.delete(thread)
        began, done, edited = (content for _, content, _ in events_in(reply))
    assert (began, done) == ({"run_id": run, "attempt": 1}, {"run_id": run, "status": "run_done"})
    assert edited["state"]["values"]["tag"] == "b"


@pytest.fixture(scope="session")
def js_folder(tmp_path_factory):
    if not shutil.which("npm"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Node is not installed")
    folder = shutil.copytree(Path(__file__).with_name("js"), tmp_path_factory.mktemp("js") / "js")
    install = ["install", "--no-package-lock", "--no-audit", "--ignore-scripts", "--prefer-offline"]
    subprocess.run([shutil.which("npm"), *install], cwd=folder, check=True)
    return folder


def test_the_js_sdk_and_its_react_hook(server, js_folder):
    env = os.environ | {"SERVER_URL": server.url}
    done = subprocess.run(
        ["node", "drive.mjs"], cwd=js_folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
