"""``surestep inspect``: look at a database's threads in a browser."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import sys
from typing import Any

from surestep._extras import needs_extra
from surestep.cli._database import DATABASE_HELP, open_database
from surestep.cli.serve import bind, resolve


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
    from surestep.server._inspector.standalone import create_viewer

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    name = (
        os.path.basename(arguments.database) if os.path.isfile(arguments.database) else "Postgres"
    )
    # It has no auth, so it listens on loopback only.
    address = resolve("127.0.0.1", arguments.port)
    with open_database(arguments.database) as saver, bind(*address) as listener:
        saver._backend.threads_of_run("")  # A database that cannot be read is refused now.
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/inspector/"
        print(f"Inspecting {name} at {url}", file=sys.stderr, flush=True)
        app = create_viewer(saver._backend, name)
        config = uvicorn.Config(app, lifespan="off", log_config=None, server_header=False)
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
