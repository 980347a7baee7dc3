"""``surestep worker``: serve a graph's runs from Temporal."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from typing import TYPE_CHECKING, Any

from surestep.cli import CommandError
from surestep.cli._load import TARGET_HELP, load_graph

if TYPE_CHECKING:
    from surestep.pregel import Pregel


def register(commands: Any) -> None:
    parser = commands.add_parser("worker", help="serve a graph's runs from Temporal")
    add = parser.add_argument
    add("graph", help=TARGET_HELP)
    add("--temporal", metavar="HOST:PORT", help="by default, $TEMPORAL_ADDRESS")
    add("--namespace", help="by default, $TEMPORAL_NAMESPACE or 'default'")
    add("--db", metavar="POSTGRES_URL", help="unless the graph has a PostgresSaver")
    add("--task-queue", help="by default, made from the graph's name")
    add("--concurrency", type=int, default=100, help="the most runs at once (default: 100)")
    add("--grace", type=float, default=25, help="seconds to finish steps at exit (default: 25)")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    import asyncio

    asyncio.run(_serve(load_graph(arguments.graph), arguments))


async def _serve(graph: Pregel[Any, Any, Any, Any], arguments: argparse.Namespace) -> None:
    import asyncio

    from surestep.checkpoint.postgres import PostgresSaver
    from surestep.temporal import Fleet

    try:
        fleet = Fleet(
            graph, await _connect(arguments), arguments.db, task_queue=arguments.task_queue
        )
        worker = fleet.worker(concurrency=arguments.concurrency, grace=arguments.grace)
    except ValueError as error:
        raise CommandError(str(error)) from error
    saver: Any = fleet.graph.checkpointer
    await asyncio.to_thread(PostgresSaver.setup, saver)  # so that a wrong URL takes no runs
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with worker:
        print(f"Process {os.getpid()} is serving {fleet.task_queue}.", file=sys.stderr, flush=True)
        await stop.wait()


async def _connect(arguments: argparse.Namespace) -> Any:
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig
    from temporalio.service import RPCError

    settings = ClientConfig.load_client_connect_config()  # TLS and API keys come from here
    if arguments.temporal:
        settings["target_host"] = arguments.temporal
    if arguments.namespace:
        settings["namespace"] = arguments.namespace
    if not settings.get("target_host"):
        raise CommandError("Say where Temporal is, with --temporal HOST:PORT.")
    try:
        client = await Client.connect(**settings)
        request = DescribeNamespaceRequest(namespace=client.namespace)
        await client.workflow_service.describe_namespace(request)
    except (RuntimeError, RPCError) as error:
        raise CommandError(f"Cannot reach Temporal at {settings['target_host']}: {error}") from None
    return client
