"""``surestep inspect``: look at a database's threads in a browser."""

from __future__ import annotations

import argparse
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from surestep._extras import needs_extra
from surestep.cli import CommandError
from surestep.cli._database import DATABASE_HELP, open_database
from surestep.cli.serve import bind, resolve

if TYPE_CHECKING:
    from surestep._storage.savers.tables import SqlBackend


def register(commands: Any) -> None:
    summary = "look at a database's threads in a browser, without changing it"
    parser = commands.add_parser("inspect", help=summary, description=summary)
    parser.add_argument("database", help=DATABASE_HELP)
    parser.add_argument(
        "--port", type=int, default=2025, help="0 takes any free one (default: 2025)"
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    with needs_extra("server", "surestep inspect"):
        import uvicorn
    from surestep.server._errors import Refusal
    from surestep.server._inspector.standalone import create_viewer

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    is_file = os.path.isfile(arguments.database)
    name = os.path.basename(arguments.database) if is_file else "Postgres"
    with ExitStack() as stack:
        saver = stack.enter_context(open_database(arguments.database))
        saver._backend.threads_of_run("")  # A database that cannot be read is refused now.
        if is_file:
            stack.close()

        @contextmanager
        def connect() -> Iterator[SqlBackend]:
            """A connection to SQLite would go on reading a file that has been replaced."""
            try:
                with open_database(arguments.database) if is_file else nullcontext(saver) as opened:
                    yield opened._backend
            except CommandError as error:
                raise Refusal(503, str(error)) from None

        # It has no auth, so it listens on loopback only.
        listener = stack.enter_context(bind(*resolve("127.0.0.1", arguments.port)))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/inspector/"
        print(f"Inspecting {name} at {url}", file=sys.stderr, flush=True)
        app = create_viewer(connect, name)
        config = uvicorn.Config(app, lifespan="off", log_config=None, server_header=False)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
