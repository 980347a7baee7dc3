"""``surestep worker``: carry out the runs of a served project, or of one graph's `Fleet`."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

from surestep.cli import CommandError, _fleet_options
from surestep.cli._load import TARGET_HELP, load_graph


def register(commands: Any) -> None:
    summary = "carry out a fleet's runs"
    parser = commands.add_parser("worker", help=summary, description=summary)
    add = parser.add_argument
    add("graph", nargs="?", help=f"for a Fleet's runs, not a server's, {TARGET_HELP}")
    add("--config", type=Path, help="the front ends' own; by default, langgraph.json")
    add("--db", metavar="POSTGRES_URL", help="unless the graph has a PostgresSaver")
    add("--concurrency", type=int, default=100, help="the most runs at once (default: 100)")
    add("--grace", type=float, default=25, help="seconds to finish steps at exit (default: 25)")
    _fleet_options.add_to(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    import asyncio

    if arguments.graph and arguments.config:
        raise CommandError("Give a graph or --config, not both.")
    if arguments.graph and not arguments.graph.endswith(".json"):
        return asyncio.run(_serve_graph(load_graph(arguments.graph), arguments))
    config = _fleet_options.find_config(arguments.graph or arguments.config)
    _fleet_options.enter_project(config)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    return asyncio.run(_serve_project(config, arguments))


async def _serve_project(config: Path, arguments: argparse.Namespace) -> None:
    from surestep.server import ConfigError, load_app

    options = _fleet_options.for_app(arguments, config, arguments.concurrency)
    try:
        async with (
            load_app(config, arguments.db, grace=arguments.grace, **options) as app,
            app.lifespan(),
        ):
            await _until_told_to_stop(", ".join(app.services.graphs.names))
    except ConfigError as error:
        raise CommandError(str(error)) from error


async def _serve_graph(graph: Any, arguments: argparse.Namespace) -> None:
    import asyncio
    from contextlib import aclosing

    from surestep.checkpoint.postgres import PostgresSaver
    from surestep.temporal import Fleet

    client = await _fleet_options.connect(arguments)
    try:
        fleet = Fleet(
            graph,
            client,
            arguments.db,
            redis=arguments.redis,
            task_queue=arguments.task_queue,
            heartbeat_timeout=arguments.heartbeat_timeout,
        )
        worker = fleet.worker(concurrency=arguments.concurrency, grace=arguments.grace)
    except ValueError as error:
        raise CommandError(str(error)) from error
    saver: Any = fleet.graph.checkpointer
    await asyncio.to_thread(PostgresSaver.setup, saver)  # So that a wrong URL takes no runs.
    async with aclosing(fleet), worker:
        await _until_told_to_stop(fleet.task_queue)


async def _until_told_to_stop(serving: str) -> None:
    import asyncio

    # An event loop's own add_signal_handler does not exist on Windows.
    received: list[int] = []
    for name in ("SIGTERM", "SIGINT", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: received.append(number))
    print(f"Process {os.getpid()} is serving {serving}.", file=sys.stderr, flush=True)
    while not received:
        await asyncio.sleep(0.2)
