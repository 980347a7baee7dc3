"""Servers of project/, a load balancer for them, and a receiver of webhooks, all on loopback."""

import itertools
import json
import os
import select
import socket
import socketserver
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.fleet import Program, free_port
from tests.support.serving import PATIENCE, Server

CONFIG = Path(__file__).parent / "project" / "langgraph.json"


class Served(Program):
    """One `surestep serve`. Its nodes write to the file ``ledger`` in ``folder``."""

    client = Server.client

    def __init__(self, folder, db, *options, config=CONFIG, **variables):
        self.port, self._ledger = free_port(), Path(folder, "ledger")
        self.url = f"http://127.0.0.1:{self.port}"
        self._ledger.touch()
        command = [sys.executable, "-m", "surestep", "serve", "--config", config, "--db", db]
        env = os.environ | {"LEDGER": str(self._ledger)} | variables
        super().__init__([*command, "--port", self.port, *options], "Serving", env=env)

    def get(self, path):
        return httpx.get(self.url + path, timeout=PATIENCE, verify=False)

    def metrics(self):
        """Return each sample's value, under its name and the values of its labels."""
        families = text_string_to_metric_families(self.get("/metrics").raise_for_status().text)
        samples = [sample for family in families for sample in family.samples]
        return {" ".join([one.name, *one.labels.values()]): one.value for one in samples}

    def notes(self, run_id):
        """Return what a run's nodes have noted, on any server, each with the id of its process."""
        lines = [line.split() for line in self._ledger.read_text().splitlines()]
        return [(word, int(pid)) for run, word, pid in lines if run == run_id]


def start(client, graph="act", **input):
    """Start a run on a new thread, and return the ids of both."""
    run = client.runs.create(None, graph, input=input, on_completion="keep")
    return run["thread_id"], run["run_id"]


class Balancer(socketserver.ThreadingTCPServer):
    """Works as a Kubernetes service does: it retries nothing, and leaves open connections alone.

    Each new connection goes to the next server whose last probe of ``/ready`` succeeded.
    """

    daemon_threads, block_on_close, request_queue_size = True, False, 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.ports, self.ready_ports, self.turns = [], [], itertools.count()
        self._closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        threading.Thread(target=self._keep_probing, daemon=True).start()

    def _keep_probing(self):
        with httpx.Client(timeout=PATIENCE, verify=False) as http:

            def is_ready(port):
                with suppress(httpx.TransportError):
                    return http.get(f"http://127.0.0.1:{port}/ready").is_success

            while not self._closed.wait(0.3):
                # If all are unready, balancers go on with what they have.
                self.ready_ports = [*filter(is_ready, self.ports)] or self.ready_ports

    def server_close(self):
        self._closed.set()
        self.shutdown()
        super().server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        ports, client = self.server.ready_ports, self.request
        address = "127.0.0.1", ports[next(self.server.turns) % len(ports)]
        with suppress(OSError), socket.create_connection(address) as server:
            while True:
                [source, *_], _, _ = select.select([client, server], [], [])
                if not (data := source.recv(65536)):
                    return
                (server if source is client else client).sendall(data)


class Receiver(ThreadingHTTPServer):
    """Keeps the run id of each webhook that it gets."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Hook)
        self.url, self.run_ids = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.run_ids.append(json.loads(body)["run_id"])
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args):
        pass
