"""Temporal's development server, and worker processes, all on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
MISSING = "Temporal's server is not on the PATH (from conda-forge: temporalio-cli)"
# The command as in an install without LangChain, which starts in half the time.
_SURESTEP = "import sys; sys.modules['langchain_core'] = None; import surestep.__main__"


def find_program():
    return shutil.which("temporal")


class Server:
    """Use it in a ``with`` block. It keeps its workflows in memory."""

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.address = f"127.0.0.1:{port}"
        self._log = tempfile.TemporaryFile("w+")
        options = f"--headless --ip 127.0.0.1 --port {port} --log-level error"
        settings = "--dynamic-config-value frontend.enableServerVersionCheck=false"
        self.process = subprocess.Popen(
            [find_program(), "server", "start-dev", *options.split(), *settings.split()],
            env=os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
            stdout=self._log,
            stderr=self._log,
        )
        try:
            wait_for_line(self.process, self._log, f":{port}\n")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.wait()
        self._log.close()


class Workers:
    """Starts ``surestep worker`` processes, and kills those that are left after a ``with``."""

    def __init__(self, address, db, task_queue, **environment):
        self._options = ["--temporal", address, "--db", db, "--task-queue", task_queue]
        self._environment = os.environ | environment
        self._logs = {}

    def __enter__(self):
        return self

    def start(self, graph, *options):
        """Return a process once it is serving."""
        log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [sys.executable, "-c", _SURESTEP, "worker", graph, *self._options, *options]
        process = subprocess.Popen(command, cwd=ROOT, env=self._environment, stderr=log)
        self._logs[process] = log
        wait_for_line(process, log, "is serving")
        return process

    def __exit__(self, *exc_info):
        for process, log in self._logs.items():
            process.kill()
            process.wait()
            log.close()


def wait_for_line(process, log, text):
    deadline = time.monotonic() + 90
    while text not in (written := os.pread(log.fileno(), 100_000, 0).decode(errors="replace")):
        assert process.poll() is None and time.monotonic() < deadline, written
        time.sleep(0.05)
