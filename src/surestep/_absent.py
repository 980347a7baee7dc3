"""What LangGraph has and surestep leaves out, each with what to use instead."""

import sys
from typing import Any

_GRAPH = "Build graphs with StateGraph or @entrypoint."
_INSPECT = "Read a thread with get_state, or a run with stream_mode='tasks' or 'debug'."
_EVENTS = "Use stream(version='v2') or astream_events(version='v2')."
_SAVER = "Use a saver's get_tuple, list and put, or a graph's update_state."
_JOIN = "Wait for several nodes with add_edge([first, second], target)."
_LAST = "Make a node run last with add_node(..., defer=True)."
_DELTA = "Use add_messages or DeltaChannel. The built-in savers store only what has changed."
_TYPES = "Import it from the types module."
_CALLBACKS = "Put a GraphCallbackHandler in the config's callbacks."
_INTERRUPT = "Call interrupt(value), from the types module, with any value."
_VALIDATE = "ToolNode checks a call's arguments, and tells the model what is wrong with them."
_MESSAGES = "Use StateGraph(MessagesState)."
_PRUNE = "Use the ordinary saver, and prune(thread_ids) to drop history."

MODULES = {
    "_internal": "It is private to LangGraph. Use the public modules.",
    "channels.named_barrier_value": _JOIN,
    "channels.transcript": _DELTA,
    "checkpoint.postgres.base": "Subclass PostgresSaver or BaseCheckpointSaver.",
    "checkpoint.postgres.shallow": _PRUNE,
    "checkpoint.serde.event_hooks": "Wrap the serializer's dumps_typed and loads_typed.",
    "managed.base": "Use IsLastStep or RemainingSteps, or pass your own value as the context.",
    "prebuilt.interrupt": _INTERRUPT,
    "prebuilt.tool_validator": _VALIDATE,
    "pregel.debug": _INSPECT,
    "pregel.main": "Import Pregel from the pregel package. " + _GRAPH,
    "pregel.protocol": "Annotate with Pregel, from the pregel package.",
    "pregel.types": "Import its names from the types module.",
    "stream": _EVENTS,
    "utils": "Use get_config from the config module, or RunnableCallable from surestep.nodes.",
    "warnings": "surestep has no deprecated features to warn of. Remove the filter.",
}
"""An entry also stands for the modules inside it."""

NAMES = {
    "callbacks": {
        "get_async_graph_callback_manager_for_config": _CALLBACKS,
        "get_sync_graph_callback_manager_for_config": _CALLBACKS,
    },
    "channels": {
        "LastValueAfterFinish": _LAST,
        "NamedBarrierValue": _JOIN,
        "NamedBarrierValueAfterFinish": _LAST,
    },
    "channels.last_value": {"LastValueAfterFinish": _LAST},
    "checkpoint.base": {
        "TranscriptConflictError": _DELTA,
        **dict.fromkeys(("copy_checkpoint", "create_checkpoint", "empty_checkpoint"), _SAVER),
    },
    "checkpoint.memory": {"PersistentDict": "Keep threads in a file with SqliteSaver."},
    "checkpoint.postgres": {"ShallowPostgresSaver": _PRUNE},
    "checkpoint.postgres.aio": {"AsyncShallowPostgresSaver": _PRUNE},
    "constants": {"Interrupt": _TYPES, "Send": _TYPES},
    "errors": {"NodeInterrupt": _INTERRUPT},
    "graph": {"MessageGraph": _MESSAGES},
    "graph.message": {"MessageGraph": _MESSAGES},
    "prebuilt": {"ValidationNode": _VALIDATE},
    "prebuilt.chat_agent_executor": {"create_tool_calling_executor": "Use create_react_agent."},
    "pregel": {"NodeBuilder": _GRAPH},
    "runtime": {"DEFAULT_RUNTIME": "Make one with Runtime()."},
    "types": {"CacheKey": "Give CachePolicy a key_func.", "PregelExecutableTask": _INSPECT},
}


def advice_for(module: str) -> str | None:
    while module and module not in MODULES:
        module = module.rpartition(".")[0]
    return MODULES.get(module)


def sentence(name: str, advice: str) -> str:
    return f"surestep does not provide {name}. {advice}"


def explain_absent_names(module: str) -> None:
    """Make a module of surestep's say what to use instead of the names that it lacks."""
    inner = module.partition(".")[2]

    def __getattr__(name: str) -> Any:
        # Not an AttributeError, whose text `from ... import` would throw away.
        if advice := NAMES[inner].get(name):
            raise ImportError(sentence(f"{inner}.{name}", advice))
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    vars(sys.modules[module]).setdefault("__getattr__", __getattr__)
