"""Starts `langgraph dev` and `surestep serve` on loopback, each in its own copy of a project."""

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
_SECONDS_TO_START = 300
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "OTEL_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
}
_ROOT = Path(__file__).parents[2]
_THEIR_VENV = _ROOT / ".venv-compare"
LANGGRAPH = [_THEIR_VENV / "bin" / "langgraph", "dev", "--no-browser", "--no-reload"]
LANGGRAPH += ["--allow-blocking", "--host", "127.0.0.1", "--n-jobs-per-worker", "100"]
SURESTEP = [sys.executable, "-m", "surestep", "serve"]


def install_langgraph_dev():
    """Give `langgraph dev` an environment of its own, since it holds many packages back."""
    for command in (
        ["venv", "--allow-existing", "--python", sys.executable, _THEIR_VENV],
        ["pip", "install", "--python", _THEIR_VENV, "--group", "dev-server"],
    ):
        subprocess.run(["uv", "--quiet", *command], cwd=_ROOT, check=True)


class Server:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"
        # `langgraph dev` drops the connection after an error, so no connection is used twice.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx.AsyncClient(base_url=self.url, timeout=60, limits=limits, trust_env=False)
        self._notes = (folder / "witness.jsonl").open("a+b")
        self._lines = [b""]

    @property
    def log(self):
        return (self.folder / "server.log").read_text(errors="replace")

    async def until_started(self, process):
        async with asyncio.timeout(_SECONDS_TO_START):
            while process.poll() is None:
                with contextlib.suppress(httpx.TransportError):
                    return await self.http.get("/ok")
                await asyncio.sleep(0.2)
        raise RuntimeError(f"{process.args} did not start:\n{self.log[-3000:]}")

    def notes(self):
        """Return every whole line that the project's `witness` has written."""
        self._lines += (self._lines.pop() + self._notes.read()).split(b"\n")
        return self._lines[:-1]

    async def close(self):
        self._notes.close()
        await self.http.aclose()


@contextlib.asynccontextmanager
async def serving(project):
    """Lend LangGraph's server and ours, once both answer."""
    async with contextlib.AsyncExitStack() as stack:
        launched = [await _launch(command, project, stack) for command in (LANGGRAPH, SURESTEP)]
        for server, process in launched:
            await server.until_started(process)
        yield [server for server, _ in launched]


async def _launch(command, project, stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="comparison-")))
    shutil.copytree(_SOURCES, folder, dirs_exist_ok=True)
    for path, text in (project.files | {project.path: json.dumps(project.config)}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Server(folder, port)
    stack.push_async_callback(server.close)
    # No key or address of the developer's is passed on.
    env = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
    env |= {"HOME": str(folder), "WITNESS_FILE": str(folder / "witness.jsonl")}
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(
            [*command, "--port", str(port), "--config", project.path],
            cwd=folder,
            env=env | project.variables | _NO_TELEMETRY,
            stdout=log,
            stderr=log,
        )
    stack.callback(process.wait)
    stack.callback(process.kill)
    return server, process
