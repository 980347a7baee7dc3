"""The ``surestep`` command.

Each public module here adds its subcommands with ``register(commands)``. A subcommand sets
``run``, a function from the parsed arguments to an exit status.
"""

import argparse
import importlib
import io
import pkgutil
import sys
from collections.abc import Sequence

from surestep.errors import SerializationError, StorageError, ThreadBusyError
from surestep.version import __version__


class CommandError(Exception):
    """A failure that is reported in one line, without a traceback."""


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # Windows would give a file or a pipe a code page that lacks most characters.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = argparse.ArgumentParser(prog="surestep", description="Work with graphs and threads.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}").register(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments) or 0)
    except (
        CommandError,
        ModuleNotFoundError,
        SerializationError,
        StorageError,
        ThreadBusyError,
    ) as error:
        print(f"surestep: {error}", file=sys.stderr)
        return 2
