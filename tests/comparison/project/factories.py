"""A factory of each kind. Each one notes what it was given."""

import asyncio
import contextlib

import graphs
import witness
from langchain_core.runnables import RunnableConfig
from langgraph_sdk.runtime import ServerRuntime

# Projects that use MCP list their tools in this way while they are imported.
TOOLS = asyncio.run(asyncio.sleep(0, ["search"]))


def _build(config=None, runtime=None):
    if runtime:
        running = runtime.execution_runtime
        runtime = {
            "access_context": runtime.access_context,
            "user": runtime.user,
            "has_store": runtime.store is not None,
            "context": running and running.context,
        }
    witness.note("factory", config=config, runtime=runtime, **witness.surroundings())
    return graphs.chain(graphs.look, graphs.last, context_schema=graphs.Context)


def plain(config):
    return _build(config)


def optional(cfg=None):
    return _build(cfg)


async def awaited(config: RunnableConfig):
    return _build(config).builder


@contextlib.asynccontextmanager
async def managed(runtime: ServerRuntime[graphs.Context], settings: RunnableConfig):
    yield _build(settings, runtime)


@contextlib.contextmanager
def entered(config: RunnableConfig, runtime: ServerRuntime):
    yield _build(config, runtime)


def binding(config):
    """Changes its config and binds it, as open-swe's factories do."""
    graph = _build(config)
    config["recursion_limit"] = 44
    config["configurable"]["from_factory"] = True
    return graph.with_config(config)


def changing(config):
    graph = _build(config)
    config["recursion_limit"] = 44
    config["configurable"]["from_factory"] = True
    config["tags"] = ["from_factory"]
    return graph


def sparing(config):
    """Builds a stand-in with other nodes and fewer keys, except for a run."""
    if config["configurable"].get("__is_for_execution__"):
        return graphs.asking
    return graphs.chain(graphs.confirm, state=graphs.Text)


def bare():
    return graphs.steps
