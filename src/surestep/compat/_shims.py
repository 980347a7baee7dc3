"""Names that exist only because packages built on LangGraph import them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from surestep import _context, constants
from surestep._absent import MODULES
from surestep._core.harmless import VETTED_MODULES
from surestep.channels import base
from surestep.checkpoint.serde import types
from surestep.compat._inert import inert
from surestep.nodes import RunnableCallable
from surestep.store.base import get_text_at_path, tokenize_path

# The routers of create_agent. LangGraph runs them on the event loop too.
VETTED_MODULES.add("langchain.agents.factory")


class DeprecatedKwargs(TypedDict):
    """Annotates the ``**kwargs`` of a function that takes none."""


def patch_configurable(config: Mapping[str, Any] | None, patch: Mapping[str, Any]) -> Any:
    config = config or {}
    return {**config, constants.CONF: {**config.get(constants.CONF, {}), **patch}}


def _should_bind_tools(model: Any, tools: Sequence[Any], num_builtin: int = 0) -> bool:
    from surestep.prebuilt._models import needs_binding

    return needs_binding(model, tools, num_builtin)


def revive(serializer: object, stored: dict[str, Any]) -> Any:
    """`JsonPlusSerializer._reviver`, for the Redis saver, which writes LangChain's own JSON."""
    from langchain_core.load.load import Reviver

    if stored.get("lc") != 1:
        return stored
    return Reviver(allowed_objects="core", secrets_from_env=False)(stored)


def _of_streams(*names: str) -> dict[str, Any]:
    advice = f"It serves version 3 event streams. {MODULES['stream']}"
    return {name: inert(name, advice) for name in names}


_REMOTE = "It calls LangGraph's hosted platform. Call that from a node, with langgraph_sdk."
_STREAM = _of_streams("StreamTransformer", "StreamChannel")

SHIMS: dict[str, dict[str, Any]] = {
    "_internal._config": {"patch_configurable": patch_configurable},
    "_internal._constants": {
        "CONF": constants.CONF,
        "CONFIG_KEY_CHECKPOINTER": constants.CONFIG_KEY_CHECKPOINTER,
        "CONFIG_KEY_READ": "__pregel_read",
        "CONFIG_KEY_RUNTIME": _context.RUNTIME,
        "CONFIG_KEY_SEND": "__pregel_send",
        "INTERRUPT": types.INTERRUPT,
    },
    "_internal._runnable": {"RunnableCallable": RunnableCallable, "RunnableLike": Any},
    "_internal._typing": {"DeprecatedKwargs": DeprecatedKwargs, "MISSING": base.MISSING},
    "checkpoint.serde.types": {
        "ChannelProtocol": base.BaseChannel,
        "_DeltaSnapshot": inert("_DeltaSnapshot", "A checkpoint holds a key's whole value."),
    },
    "prebuilt": _of_streams("ToolCallTransformer"),
    "prebuilt.chat_agent_executor": {
        "_should_bind_tools": _should_bind_tools,
        **dict.fromkeys(("Prompt", "StateSchemaType", "StructuredResponseSchema"), Any),
    },
    "pregel.remote": {"RemoteGraph": inert("RemoteGraph", _REMOTE)},
    "store.base.embed": {"get_text_at_path": get_text_at_path, "tokenize_path": tokenize_path},
    "stream": _STREAM,
    "stream.run_stream": _of_streams("SubgraphRunStream", "AsyncSubgraphRunStream"),
    "stream.stream_channel": _STREAM,
    "stream.transformers": {
        "SubgraphStatus": Literal["started"],
        **_of_streams("_TasksLifecycleBase"),
    },
}
