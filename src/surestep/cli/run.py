"""``surestep run``."""

import argparse
import os
import signal
import subprocess
import sys
from typing import Any, NoReturn

from surestep import compat
from surestep.cli import CommandError


def register(commands: Any) -> None:
    summary = "run a Python program in which `import langgraph` gives surestep"
    usage = (
        "surestep run [--if-busy CHOICE] SCRIPT [ARGUMENT ...]\n"
        "       surestep run [--if-busy CHOICE] -m MODULE [ARGUMENT ...]"
    )
    parser = commands.add_parser("run", help=summary, description=summary, usage=usage)
    parser.add_argument(
        "--if-busy",
        choices=["raise", "wait", "interrupt"],
        help="what a run does when its thread has another, unless the program says",
    )
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a file, and its arguments")
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="a module, and its arguments"
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> NoReturn:
    words = arguments.script
    if arguments.module:
        words = ["-m", *arguments.module, *words]
    elif not words:
        raise CommandError("Name a program: `surestep run app.py` or `surestep run -m MODULE`.")
    elif not os.path.exists(words[0]):
        raise CommandError(f"There is no file {words[0]!r}. To run a module, put -m before it.")
    compat.install()  # The program and the processes that it starts inherit the alias.
    if arguments.if_busy:
        os.environ["SURESTEP_IF_BUSY"] = arguments.if_busy
    command = [sys.executable, *words]
    if sys.platform == "win32":  # There, exec returns at once and splits arguments at spaces.
        program = subprocess.Popen(command)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the program by itself.
        sys.exit(program.wait())
    # Replacing this process leaves signals, the terminal and the exit status to the program.
    os.execv(sys.executable, command)
