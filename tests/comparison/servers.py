"""Starts `langgraph dev` or `surestep serve` on loopback, in its own copy of a project."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

_SOURCES = Path(__file__).parent / "project"
_SECONDS_TO_START = 120
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "OTEL_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
}
# Both commands are installed beside the Python that runs the comparison.
_BIN = Path(sys.executable).parent
LANGGRAPH = [_BIN / "langgraph", "dev", "--no-browser", "--no-reload", "--allow-blocking"]
LANGGRAPH += ["--host", "127.0.0.1", "--n-jobs-per-worker", "100"]
SURESTEP = [_BIN / "surestep", "serve"]


class Server:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"
        # `langgraph dev` drops the connection after an error, so no connection is used twice.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx.AsyncClient(base_url=self.url, timeout=60, limits=limits, trust_env=False)
        self.has_started = False
        self._notes = (folder / "witness.jsonl").open("a+b")
        self._lines = [b""]

    @property
    def log(self):
        return (self.folder / "server.log").read_text(errors="replace")

    def notes(self):
        """Return every whole line that the project's `witness` has written."""
        self._lines += (self._lines.pop() + self._notes.read()).split(b"\n")
        return self._lines[:-1]


@contextlib.asynccontextmanager
async def serving(command, project):
    """Lend the server once it answers, or once it has refused to start."""
    with tempfile.TemporaryDirectory(prefix="comparison-") as name, socket.socket() as probe:
        folder = Path(name)
        shutil.copytree(_SOURCES, folder, dirs_exist_ok=True)
        for path, text in (project.files | {project.path: json.dumps(project.config)}).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        server = Server(folder, port)
        # No key or address of the developer's is passed on.
        env = {"PATH": os.environ["PATH"], "HOME": name, "WITNESS_FILE": f"{name}/witness.jsonl"}
        with (folder / "server.log").open("w") as log:
            process = subprocess.Popen(
                [*command, "--port", str(port), "--config", project.path],
                cwd=folder,
                env=env | project.variables | _NO_TELEMETRY,
                stdout=log,
                stderr=log,
            )
        try:
            async with server.http, asyncio.timeout(_SECONDS_TO_START) as limit:
                while not server.has_started and process.poll() is None:
                    await asyncio.sleep(0.2)
                    with contextlib.suppress(httpx.TransportError):
                        server.has_started = bool(await server.http.get("/ok"))
                limit.reschedule(None)
                yield server
        finally:
            process.kill()
            process.wait()
