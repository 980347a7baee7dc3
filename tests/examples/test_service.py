"""The web service, under a real uvicorn on loopback."""

import importlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from tests.support.fake_services import PATIENCE, Reply, call, wait_until, words


@pytest.fixture
def serve(monkeypatch, tmp_path):
    monkeypatch.setenv("THREADS_DB", str(tmp_path / "threads.db"))

    @contextmanager
    def serve():
        app = importlib.import_module("service").app
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/threads/t"
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                wait_until(lambda: server.started, "uvicorn to start")
                with httpx.Client(base_url=url, timeout=PATIENCE, follow_redirects=True) as client:
                    yield client
            finally:
                server.should_exit = True
                thread.join()

    return serve


@pytest.fixture
def refunds(monkeypatch):
    paid = []
    monkeypatch.setattr(importlib.import_module("approval_agent"), "refunds", paid)
    return paid


def events(response):
    for line in response.iter_lines():
        field, _, value = line.partition(": ")
        if field == "event":
            kind = value
        elif field == "data":
            yield kind, json.loads(value)


def say(client, text):
    return list(events(client.post("/messages", json={"text": text}).raise_for_status()))


def ask_for_refund(client):
    (kind, approval), done = say(client, "Refund it")
    assert (kind, done) == ("approval", ("done", ""))
    return f"/approvals/{approval['id']}"


def test_a_disconnect_stops_the_model_and_frees_the_thread(serve, api):
    api.play([Reply("We sell kettles and more", hold=threading.Event(), hold_after=2), "We do."])

    with serve() as client:
        with client.stream("POST", "/messages", json={"text": "Kettles?"}) as response:
            stream = events(response)
            assert [next(stream), next(stream)] == [("token", "We "), ("token", "sell ")]
            assert say(client, "Hello?")[0][0] == "error"
        wait_until(lambda: api.requests[0].abandoned, "the model's call to be dropped")

        def go_on():
            received = list(events(client.post("/continue")))
            return received[0][0] != "error" and received

        rest = wait_until(go_on, "the thread to be free")
        assert rest == [*(("token", word) for word in words("We do.")), ("done", "")]
        assert [m["text"] for m in client.get("").json()["messages"]] == ["Kettles?", "We do."]
        assert client.post("/continue").status_code == 409


def test_a_double_click_acts_once_and_answers_no_later_question(serve, api, refunds):
    second = Reply(tool_calls=[("refund_order", {"order_id": "B2"})], hold=threading.Event())
    api.play([call("refund_order", order_id="A1"), second])

    with serve() as client, ThreadPoolExecutor() as pool:
        url = ask_for_refund(client)
        clicks = [pool.submit(client.post, url, json={"approved": True}) for _ in range(4)]
        wait_until(lambda: sum(click.done() for click in clicks) == 3, "all but one to be refused")
        second.hold.set()

        assert sorted(click.result().status_code for click in clicks) == [200, 409, 409, 409]
        assert client.post(url, json={"approved": True}).status_code == 409
        assert refunds == ["A1"]
        [waiting] = client.get("").json()["approvals"]
        assert "B2" in waiting["question"]


def test_an_approval_outlives_a_restart(serve, api, refunds):
    api.play([call("refund_order", order_id="A1"), "Sorry, no."])
    with serve() as client:
        url = ask_for_refund(client)

    with serve() as client:
        assert client.post("/messages", json={"text": "Well?"}).status_code == 409
        thread = client.post(url, json={"approved": False}).json()

    texts = [message["text"] for message in thread["messages"]]
    assert texts == ["Refund it", "", "The manager declined to refund A1.", "Sorry, no."]
    assert refunds == thread["approvals"] == []
