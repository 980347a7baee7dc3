"""``surestep fleet``: a whole fleet on this machine, to try one out."""

from __future__ import annotations

import argparse
import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from surestep.cli import CommandError, _fleet_options, _limit_options

_START_TIMEOUT = 120


def register(commands: Any) -> None:
    summary = "start a front end, workers, Temporal, Redis and Postgres on this machine"
    parser = commands.add_parser("fleet", help=summary, description=summary)
    add = parser.add_argument
    add("--config", type=Path, help="by default, langgraph.json")
    add("--port", type=int, default=2024, help="0 takes any free one (default: 2024)")
    add("--workers", type=int, default=2, help="how many processes (default: 2)")
    add("--db", metavar="POSTGRES_URL", help="by default, one is started in .surestep/postgres")
    add("--redis", metavar="URL", help="by default, one is started")
    add("--temporal", metavar="HOST:PORT", help="by default, its development server is started")
    _limit_options.add_to(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    _fleet_options.require_extra()
    config = _fleet_options.find_config(arguments.config)
    if arguments.workers < 1:
        raise CommandError(f"--workers must be at least 1, not {arguments.workers}.")
    if os.name == "nt" and not (arguments.db and arguments.redis):
        raise CommandError(
            "On Windows, start Postgres and Redis yourself, and give --db and --redis."
        )
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        # Postgres and Redis listen only on sockets in this folder, which no other user can open.
        private = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="surestep-")))
        options = ["--config", str(config), "--heartbeat-timeout", "10"]
        options += _limit_options.as_flags(arguments)
        options += ["--db", arguments.db or _postgres(stack, private, config.parent)]
        options += ["--redis", arguments.redis or _redis(stack, private)]
        options += ["--temporal", arguments.temporal or _temporal(stack, private)]
        commands = [["serve", "--port", str(arguments.port)], *[["worker"]] * arguments.workers]
        _keep_running(stack, [[sys.executable, "-m", "surestep", *c, *options] for c in commands])


def _keep_running(stack: ExitStack, commands: list[list[str]]) -> None:
    processes = [_start(stack, command) for command in commands]
    while True:
        time.sleep(0.5)
        for index, process in enumerate(processes):
            if process.poll() == 2:
                raise CommandError("The fleet cannot start, for the reason above.")
            if process.returncode is not None:
                print(f"Process {process.pid} has ended. Another takes its place.", file=sys.stderr)
                processes[index] = _start(stack, commands[index])


def _start(stack: ExitStack, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    # In a session of its own, so that Ctrl-C reaches only us, and we stop the databases last.
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
    stack.callback(process.wait)
    stack.callback(process.terminate)
    return process


def _start_service(stack: ExitStack, folder: Path, command: list[str], ready: str) -> None:
    log = folder / f"{Path(command[0]).name}.log"
    with log.open("w") as output:
        process = _start(stack, command, stdout=output, stderr=output, cwd=folder)
    deadline = time.monotonic() + _START_TIMEOUT
    while ready not in (written := log.read_text(errors="replace")):
        if process.poll() is not None or time.monotonic() > deadline:
            raise CommandError(f"{command[0]} did not start:\n{written}")
        time.sleep(0.1)


def _find(program: str, flag: str, *patterns: str) -> str:
    found = shutil.which(program) or max((f for p in patterns for f in glob.glob(p)), default=None)
    if found is None:
        raise CommandError(
            f"{program} is not on the PATH. Install it, or name a server with {flag}."
        )
    return found


def _postgres(stack: ExitStack, private: Path, project: Path) -> str:
    if os.geteuid() == 0:
        raise CommandError("Postgres does not run as root. Be another user, or give --db.")
    initdb = Path(_find("initdb", "--db", "/usr/lib/postgresql/*/bin/initdb")).resolve()
    data = project / ".surestep" / "postgres"
    if not data.exists():
        data.parent.mkdir(mode=0o700, exist_ok=True)
        (data.parent / ".gitignore").write_text("*\n")
        options = "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale"
        made = subprocess.run([initdb, "-D", data, *options], capture_output=True, text=True)
        if made.returncode:
            raise CommandError(f"initdb failed: {made.stderr}")
    command = [str(initdb.with_name("postgres")), "-D", str(data), "-h", "", "-k", str(private)]
    _start_service(stack, private, [*command, "-N", "300"], "ready to accept")
    return f"postgresql://postgres@/postgres?host={private}"


def _redis(stack: ExitStack, private: Path) -> str:
    path = private / "redis.sock"
    options = "--port", "0", "--unixsocket", str(path), "--save", ""
    _start_service(stack, private, [_find("redis-server", "--redis"), *options], "eady to accept")
    return f"unix://{path}"


def _temporal(stack: ExitStack, private: Path) -> str:
    """The development server keeps workflows in memory. Runs are found again in Postgres."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"server start-dev --headless --ip 127.0.0.1 --port {port} --log-level error"
    options += " --dynamic-config-value frontend.enableServerVersionCheck=false"
    command = [_find("temporal", "--temporal"), *options.split()]
    _start_service(stack, private, command, f":{port}\n")
    return f"127.0.0.1:{port}"
