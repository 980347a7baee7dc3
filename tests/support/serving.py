"""Runs `surestep serve` on loopback, and helps to talk to it."""

import json
import os
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

PROJECT = Path(__file__).parent.parent / "server" / "project"
PATIENCE = 60
EMPTY = {"log": []}


class Server:
    """Use it in a ``with`` block. A restart keeps its port."""

    def __init__(self, folder, *arguments):
        self._folder, self._arguments = Path(folder), [*map(str, arguments)]
        self._log, self._port = self._folder / f"{uuid.uuid4()}.log", 0

    @classmethod
    def of_project(cls, folder, db, *arguments):
        return cls(folder, "--config", PROJECT / "langgraph.json", "--db", db, *arguments)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()

    def launch(self):
        command = [sys.executable, "-m", "surestep", "serve", "--port", str(self._port)]
        env = {k: v for k, v in os.environ.items() if not k.startswith(("LANGSMITH", "LANGCHAIN"))}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command + self._arguments, cwd=self._folder, env=env, stderr=log
            )
        return self

    def start(self):
        def address():
            exited = self.process.poll() is not None
            found = re.search(r"Serving .* at (http://\S+:(\d+))", self.log)
            assert found or not exited, self.log
            return found

        self.launch()
        self.url, self._port = until(address).groups()
        return self

    def refusal(self):
        """Return what the server says when it will not start."""
        try:
            assert self.launch().process.wait(PATIENCE) == 2, self.log
        finally:
            self.kill()
        assert "Traceback" not in self.log
        return self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def client(self, user=None):
        headers = {"Authorization": f"Bearer {user}"} if user else None
        return get_sync_client(url=self.url, api_key=None, headers=headers, timeout=PATIENCE)


def until(probe):
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)
    return found


def new_id():
    return str(uuid.uuid4())


def human(text):
    return {"messages": [{"role": "user", "content": text}]}


def data(parts, event):
    return [part.data for part in parts if part.event == event]


def status_of(call, *args, **kwargs):
    """Return the HTTP status with which a call fails."""
    with pytest.raises(httpx.HTTPStatusError) as caught:
        call(*args, **kwargs)
    return caught.value.response.status_code


def log_of(client, thread):
    return client.threads.get_state(thread)["values"].get("log", [])


def events_in(reply):
    fields = {}
    for line in reply.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "event" in fields:
            yield fields["event"], json.loads(fields["data"]), fields.get("id")
            fields = {}


def ending_of(client, thread, run):
    until(lambda: client.runs.get(thread, run)["status"] not in ("pending", "running"))
    return client.runs.get(thread, run)["status"]


def until_at_gate(client, thread):
    until(lambda: client.threads.get_state(thread)["next"] == ["wait"])


def start_gated(client, thread, gate, **options):
    """Start a run, and return its id once it waits for the file ``gate``."""
    run = client.runs.create(thread, "gated", input={"tag": "a", "gate": str(gate)}, **options)
    until_at_gate(client, thread)
    return run["run_id"]


def ungated(tag):
    return {"tag": tag, "gate": ""}
