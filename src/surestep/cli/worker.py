"""``surestep worker``: carry out the runs of a served project, or of one graph's `Fleet`."""

from __future__ import annotations

import argparse
import os
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from surestep.cli import CommandError, _fleet_options, _limit_options
from surestep.cli._load import TARGET_HELP, load_graph
from surestep.cli.serve import bind, resolve, run_project

if TYPE_CHECKING:
    from surestep.cli._process import Process
    from surestep.server import Server
    from surestep.temporal._dispatcher import TemporalDispatcher

_CONCURRENCY = 100


def register(commands: Any) -> None:
    summary = "carry out a fleet's runs"
    parser = commands.add_parser("worker", help=summary, description=summary)
    add = parser.add_argument
    add("graph", nargs="?", help=f"for a Fleet's runs, not a server's, {TARGET_HELP}")
    add("--config", type=Path, help="the front ends' own; by default, langgraph.json")
    add("--db", metavar="POSTGRES_URL", help="unless the graph has a PostgresSaver")
    add("--port", type=int, help="serve /live, /ready and /metrics on this port")
    add("--host", default="127.0.0.1", help="the address for --port (default: 127.0.0.1)")
    _limit_options.add_to(parser)
    _fleet_options.add_to(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    from surestep.cli._logs import Log
    from surestep.cli._process import Process

    if arguments.graph and arguments.config:
        raise CommandError("Give a graph or --config, not both.")
    if arguments.graph and not arguments.graph.endswith(".json"):
        if arguments.port is not None:
            raise CommandError("Only the worker of a langgraph.json has routes for --port.")
        Log()
        process = Process()
        return process.run(_serve_graph(load_graph(arguments.graph), arguments, process))
    _fleet_options.require_extra()
    config = _fleet_options.find_config(arguments.graph or arguments.config)
    _fleet_options.enter_project(config)
    options = {"dispatcher": _fleet_options.dispatcher(arguments, config)}
    return run_project(config, arguments, options, _serve_project)


async def _serve_project(app: Server, arguments: argparse.Namespace, process: Process) -> None:
    from surestep.cli._http_server import HttpServer
    from surestep.cli._logs import notices

    settings, server = app.services.settings, None
    dispatcher = cast("TemporalDispatcher", app.services.dispatcher)
    dispatcher.concurrency = settings.concurrency or _CONCURRENCY
    async with AsyncExitStack() as stack:
        if arguments.port is not None:
            listener = stack.enter_context(bind(*resolve(arguments.host, arguments.port)))
            server = HttpServer(app.monitoring_app(), listener)
        await stack.enter_async_context(app.lifespan())
        if server:
            await stack.enter_async_context(server.serving())
            notices.info("Probes and metrics are at %s", server.url)
        await _until_stopping(process, settings.grace, ", ".join(app.services.graphs.names))
        await app.drain()


async def _serve_graph(graph: Any, arguments: argparse.Namespace, process: Process) -> None:
    import asyncio

    from surestep._runs.limits import with_limits
    from surestep._runs.stalls import watching_for_stalls
    from surestep.checkpoint.postgres import PostgresSaver
    from surestep.temporal import Fleet

    client = await _fleet_options.connect(arguments)
    try:
        limits = with_limits(_limit_options.given(arguments))
        limits["concurrency"] = limits["concurrency"] or _CONCURRENCY
        fleet = Fleet(
            graph,
            client,
            arguments.db,
            redis=_fleet_options.redis_url(arguments),
            task_queue=arguments.task_queue,
            heartbeat_timeout=arguments.heartbeat_timeout,
        )
        worker = fleet.worker(**limits)
    except ValueError as error:
        raise CommandError(str(error)) from error
    saver: Any = fleet.graph.checkpointer
    await asyncio.to_thread(PostgresSaver.setup, saver)  # So that a wrong URL takes no runs.
    async with aclosing(fleet), worker:
        with watching_for_stalls():
            await _until_stopping(process, limits["grace"], fleet.task_queue)


async def _until_stopping(process: Process, grace: float, serving: str) -> None:
    from surestep.cli._logs import notices

    process.stop_on_signals(grace)
    notices.info("Process %d is serving %s.", os.getpid(), serving)
    await process.until_stopping()
    notices.info("Draining. Unfinished runs will go on in another worker.")
