"""The options that ``surestep serve`` and ``surestep worker`` have in common on a fleet."""

from __future__ import annotations

import argparse
import os
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surestep._extras import needs_extra
from surestep._storage.sql.addresses import is_postgres
from surestep.cli import CommandError

if TYPE_CHECKING:
    from surestep.temporal._dispatcher import TemporalDispatcher


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on a fleet (see docs/scaling.md)").add_argument
    add("--temporal", metavar="HOST:PORT", help="by default, $TEMPORAL_ADDRESS")
    add("--redis", metavar="URL", help="carries live events; by default, $REDIS_URI")
    add("--namespace", help="by default, $TEMPORAL_NAMESPACE or 'default'")
    add("--task-queue", help="by default 'surestep-server', or made from a lone graph's name")
    silence = "seconds after which a dead worker's runs move (default: 30)"
    add("--heartbeat-timeout", type=float, default=30, metavar="SECONDS", help=silence)


def require_extra() -> None:
    """Name the whole extra at once, before anything is started or one of its parts is missed."""
    with needs_extra("fleet", "A fleet"):
        for package in ("langgraph_sdk", "psycopg", "redis", "temporalio"):
            if find_spec(package) is None:
                raise ModuleNotFoundError(name=package)


def find_config(given: str | Path | None) -> Path:
    config = Path(given or "langgraph.json").resolve()
    if not config.is_file():
        raise CommandError(f"There is no file {config}. Name one with --config.")
    return config


def enter_project(config: Path) -> None:
    """The project's code may open files by relative paths."""
    from surestep.server import ConfigError
    from surestep.server._project import project_folder

    try:
        os.chdir(project_folder(config))
    except ConfigError as error:
        raise CommandError(str(error)) from error


def dispatcher(arguments: argparse.Namespace, source: str | Path) -> TemporalDispatcher:
    """Return the dispatcher of a front end. A worker then sets its ``concurrency``."""
    if not isinstance(source, Path):
        raise CommandError("A fleet's front ends and workers share a langgraph.json. Name one.")
    if not (redis := redis_url(arguments)):
        raise CommandError("A fleet needs --redis URL.")
    if arguments.db and not is_postgres(arguments.db):
        raise CommandError("A fleet needs --db with a postgresql:// URL.")
    require_extra()
    from surestep.temporal._dispatcher import TemporalDispatcher

    return TemporalDispatcher(
        connect=partial(connect, arguments),
        redis=redis,
        task_queue=arguments.task_queue or "surestep-server",
        heartbeat_timeout=arguments.heartbeat_timeout,
        concurrency=None,
    )


def redis_url(arguments: argparse.Namespace) -> str | None:
    return arguments.redis or os.environ.get("REDIS_URI")


async def connect(arguments: argparse.Namespace) -> Any:
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig
    from temporalio.service import RPCError

    settings = ClientConfig.load_client_connect_config()  # TLS and API keys come from here.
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
