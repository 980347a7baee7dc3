"""A served fleet on loopback: Redis, workers, and front ends behind a round-robin proxy."""

import itertools
import os
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress

import pytest

from tests.support import temporal
from tests.support.serving import Server
from tests.support.temporal import wait_for_line


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def require(program, advice):
    if shutil.which(program) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)


class Program:
    """A process that can be killed and started again. It is ready once it has written ``sign``."""

    def __init__(self, command, sign, **options):
        self._command, self._sign, self._options = [*map(str, command)], sign, options
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = None

    def __enter__(self):
        return self.launch()

    def __exit__(self, *exc_info):
        self.kill()
        self._log.close()

    def launch(self):
        self._log.truncate(0)
        output = {"stdout": self._log, "stderr": self._log}
        self.process = subprocess.Popen(self._command, **output, **self._options)
        return self

    def ready(self):
        wait_for_line(self.process, self._log, self._sign)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return os.pread(self._log.fileno(), 10**7, 0).decode(errors="replace")


class Redis(Program):
    """It keeps nothing through a restart."""

    MISSING = "Redis is not installed (on Debian: apt-get install redis-server)"

    def __init__(self):
        port = free_port()
        self.url = f"redis://127.0.0.1:{port}"
        options = "--bind", "127.0.0.1", "--port", port, "--save", ""
        super().__init__(["redis-server", *options], "Ready to accept", cwd=tempfile.gettempdir())


class RoundRobin(socketserver.ThreadingTCPServer):
    """Gives each HTTP request to the next of ``ports`` that is listening."""

    daemon_threads, block_on_close, request_queue_size = True, False, 1024

    def __init__(self, ports):
        super().__init__(("127.0.0.1", 0), _Relay)
        self._ports, self._turns = ports, itertools.count()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def connect(self):
        turn = next(self._turns) % len(self._ports)
        for port in self._ports[turn:] + self._ports[:turn]:
            with suppress(ConnectionRefusedError):
                return socket.create_connection(("127.0.0.1", port))
        raise ConnectionRefusedError

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Relay(socketserver.StreamRequestHandler):
    rbufsize, disable_nagle_algorithm = 0, True

    def handle(self):
        client = self.request
        with suppress(OSError), self.server.connect() as server:
            # One request to a connection, so that a client's next goes to another front end.
            head = client.recv(65536).replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
            server.sendall(head.replace(b"Connection: keep-alive\r\n", b"", 1))
            poller = select.poll()
            ends = {client.fileno(): (client, server), server.fileno(): (server, client)}
            for number in ends:
                poller.register(number, select.POLLIN)
            while True:
                source, target = ends[poller.poll()[0][0]]
                if not (data := source.recv(65536)):
                    return
                target.sendall(data)


class ServedFleet(ExitStack):
    """Two front ends and two workers. Use it in a ``with`` block."""

    def __init__(self, config, temporal_address, db, *options, **environment):
        super().__init__()
        self.redis, self._ports = Redis(), [free_port(), free_port()]
        self.options = ["--config", config, "--temporal", temporal_address, "--db", db]
        self.options += ["--redis", self.redis.url, *options]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("LANG")}
        self._env = inherited | environment

    def program(self, sign, *arguments):
        command = [sys.executable, "-m", "surestep", *arguments, *self.options]
        return Program(command, sign, env=self._env, cwd=temporal.ROOT)

    client = Server.client

    @property
    def log(self):
        return "".join(program.log for program in self.front_ends + self.workers)

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.redis).ready()
            self.front_ends = [self.program("Serving", "serve", "--port", p) for p in self._ports]
            self.workers = [self.program("is serving", "worker") for _ in range(2)]
            for program in [stack.enter_context(one) for one in self.front_ends + self.workers]:
                program.ready()
            self.urls = [f"http://127.0.0.1:{port}" for port in self._ports]
            self.url = stack.enter_context(RoundRobin(self._ports)).url
            self.push(stack.pop_all())
        return self
