"""Runs a real Aegra on loopback, from the Python environment in ``AEGRA_PYTHON``."""

import os
import socket
import subprocess
from contextlib import suppress

import httpx

from tests.migrate.aegra.story import PROJECT
from tests.support.serving import Server, until

_SETTINGS = {
    "AEGRA_CONFIG": "aegra.json",
    "AUTH_TYPE": "custom",
    "LOG_LEVEL": "WARNING",
    "REDIS_BROKER_ENABLED": "false",
    "CRON_POLL_INTERVAL_SECONDS": "1",
    "CRON_ALLOW_SECONDS_SCHEDULE": "true",
    "PYTHONDONTWRITEBYTECODE": "1",
    # Nothing is reported to anybody.
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
    "OTEL_TARGETS": "",
    "OTEL_CONSOLE_EXPORT": "false",
}


class Aegra(Server):
    def __init__(self, folder, database):
        super().__init__(folder)
        self._database = database

    def launch(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        command = [os.environ["AEGRA_PYTHON"], "-m", "uvicorn", "aegra_api.main:app"]
        command += "--host", "127.0.0.1", "--port", str(port)
        env = {**_SETTINGS, "DATABASE_URL": self._database, "EFFECTS": os.environ["EFFECTS"]}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=PROJECT, env=env, stdout=log, stderr=log)
        return self

    def start(self):
        def answers():
            assert self.process.poll() is None, self.log
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.url}/health")

        self.launch()
        until(answers)
        return self
