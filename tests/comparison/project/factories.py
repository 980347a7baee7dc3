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


def bare():
    return graphs.steps
