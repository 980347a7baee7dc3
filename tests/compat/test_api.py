"""Every supported name of the installed LangGraph is in surestep, and takes the same calls."""

import dataclasses
import inspect
from importlib import import_module

import pytest

SAVER = "get get_tuple list put put_writes delete_thread delete_for_runs copy_thread prune"
STORE = "get put delete search list_namespaces batch"
GRAPH = """invoke stream batch get_state get_state_history update_state bulk_update_state get_graph
    get_subgraphs clear_cache"""
PARTS = "Values Updates Messages Custom Checkpoint Tasks Debug Tools"


def twins(names):
    return " ".join(f"{name} a{name}" for name in names.split())


NAMES = {
    "graph": "START END MessagesState add_messages StateGraph",
    "graph.state": "StateGraph CompiledStateGraph",
    "graph.message": "add_messages MessagesState REMOVE_ALL_MESSAGES push_message input_message_id",
    "graph.ui": """push_ui_message delete_ui_message ui_message_reducer UIMessage RemoveUIMessage
        AnyUIMessage""",
    "pregel": "Pregel",
    "func": "entrypoint task",
    "config": "get_config get_store get_stream_writer",
    "runtime": "Runtime get_runtime RunControl ExecutionInfo ServerInfo BaseUser",
    "constants": "START END TAG_NOSTREAM TAG_HIDDEN",
    "managed": "IsLastStep RemainingSteps",
    "managed.is_last_step": "IsLastStep RemainingSteps",
    "channels": """LastValue AnyValue EphemeralValue UntrackedValue Topic BinaryOperatorAggregate
        DeltaChannel BaseChannel""",
    "channels.last_value": "LastValue",
    "channels.any_value": "AnyValue",
    "channels.ephemeral_value": "EphemeralValue",
    "channels.untracked_value": "UntrackedValue",
    "channels.topic": "Topic",
    "channels.binop": "BinaryOperatorAggregate",
    "channels.delta": "DeltaChannel",
    "channels.base": "BaseChannel",
    "callbacks": """GraphCallbackHandler GraphInterruptEvent GraphResumeEvent GraphLifecycleEvent
        GraphLifecycleStatus""",
    "typing": "StateT StateT_co StateT_contra InputT OutputT ContextT",
    "types": """Command Send interrupt Interrupt StateSnapshot PregelTask RetryPolicy StateUpdate
        TimeoutPolicy CachePolicy TracePolicy omit_payload Overwrite GraphOutput
        ensure_valid_checkpointer All Checkpointer Durability StreamMode StreamWriter StreamPart
        TaskPayload TaskResultPayload ToolsPayload CheckpointTask CheckpointPayload DebugPayload """
    + " ".join(f"{part}StreamPart" for part in PARTS.split()),
    "errors": """GraphRecursionError InvalidUpdateError GraphBubbleUp GraphInterrupt ParentCommand
        GraphDrained NodeError NodeTimeoutError NodeCancelledError EmptyInputError
        EmptyChannelError TaskNotFound UnknownInterruptError is_invalid_resume ErrorCode""",
    "checkpoint.base": "BaseCheckpointSaver CheckpointTuple Checkpoint CheckpointMetadata",
    "checkpoint.memory": "InMemorySaver MemorySaver",
    "checkpoint.sqlite": "SqliteSaver",
    "checkpoint.sqlite.aio": "AsyncSqliteSaver",
    "checkpoint.postgres": "PostgresSaver",
    "checkpoint.postgres.aio": "AsyncPostgresSaver",
    "checkpoint.serde.base": "SerializerProtocol CipherProtocol",
    "checkpoint.serde.jsonplus": "JsonPlusSerializer",
    "checkpoint.serde.encrypted": "EncryptedSerializer",
    "store.base": """BaseStore Item SearchItem GetOp PutOp SearchOp ListNamespacesOp MatchCondition
        IndexConfig TTLConfig InvalidNamespaceError""",
    "store.memory": "InMemoryStore",
    "store.sqlite": "SqliteStore AsyncSqliteStore",
    "store.postgres": "PostgresStore AsyncPostgresStore",
    "cache.base": "BaseCache",
    "cache.memory": "InMemoryCache",
    "cache.redis": "RedisCache",
    "cache.sqlite": "SqliteCache",
    "prebuilt": """ToolNode tools_condition InjectedState InjectedStore ToolRuntime
        create_react_agent""",
    "prebuilt.tool_node": """ToolNode tools_condition InjectedState InjectedStore ToolRuntime
        ToolCallRequest ToolInvocationError TOOL_CALL_ERROR_TEMPLATE msg_content_output""",
    "prebuilt.chat_agent_executor": """create_react_agent AgentState AgentStatePydantic
        AgentStateWithStructuredResponse AgentStateWithStructuredResponsePydantic""",
}
MEMBERS = {
    "StateGraph": """add_node add_edge add_conditional_edges add_sequence set_entry_point
        set_conditional_entry_point set_finish_point set_node_defaults validate compile""",
    "CompiledStateGraph": twins(GRAPH)
    + """ with_config copy validate get_input_jsonschema get_output_jsonschema
        get_context_jsonschema get_input_schema get_output_schema InputType OutputType
        astream_events astream_log as_tool with_retry""",
    "entrypoint": "final",
    "Runtime": "merge override patch_execution_info drain_requested drain_reason",
    "RunControl": "request_drain drain_requested drain_reason",
    "ExecutionInfo": "patch",
    "BaseChannel": """ValueType UpdateType get update is_available checkpoint from_checkpoint copy
        consume finish""",
    "GraphCallbackHandler": "on_interrupt on_resume",
    "Command": "PARENT",
    "TimeoutPolicy": "coerce",
    "BaseCheckpointSaver": twins(SAVER) + " get_next_version",
    "InMemorySaver": twins(SAVER),
    **dict.fromkeys(
        (f"{a}{b}Saver" for a in ("", "Async") for b in ("Sqlite", "Postgres")),
        twins(SAVER) + " from_conn_string setup",
    ),
    "SerializerProtocol": "dumps_typed loads_typed",
    "EncryptedSerializer": "from_pycryptodome_aes",
    "BaseStore": twins(STORE),
    "InMemoryStore": twins(STORE),
    **dict.fromkeys(
        (f"{a}{b}Store" for a in ("", "Async") for b in ("Sqlite", "Postgres")),
        twins(STORE) + " from_conn_string setup sweep_ttl start_ttl_sweeper stop_ttl_sweeper",
    ),
    "Item": "dict",
    "BaseCache": twins("get set clear"),
    "ToolNode": "tools_by_name",
    "ToolRuntime": "emit_output_delta",
    "ToolCallRequest": "override",
}
BUILT_BY_THE_ENGINE = {"Pregel", "CompiledStateGraph"}
LEFT_OUT = {"factory", "__unpack_ext_hook__", "counters_since_delta_snapshot"}
"""Parameters and keys that reach into LangGraph's storage."""
VERSION_3_STREAMS = "CompiledStateGraph.astream_events has no parameter transformers"
POSITIONAL_ONLY = inspect.Parameter.POSITIONAL_ONLY


def parameters(function):
    try:
        found = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}
    starred = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return {n: p for n, p in found.items() if p.kind not in starred and n not in LEFT_OUT}


def signature_faults(theirs, ours):
    given = parameters(ours)
    for place, (name, parameter) in enumerate(parameters(theirs).items()):
        if parameter.kind is parameter.POSITIONAL_ONLY and place < len(given):
            continue
        if (match := given.get(name)) is None:
            yield f"has no parameter {name}"
            continue
        by_place = match.kind is not match.KEYWORD_ONLY and [*given].index(name) == place
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and not by_place:
            yield f"does not take {name} in place {place}"
        default = parameter.default
        if default is not parameter.empty and match.default is match.empty:
            yield f"requires {name}"
        elif isinstance(default, int | float | str) and match.default != default:
            yield f"has {name}={match.default!r}, not {default!r}"
    for name in given.keys() - parameters(theirs).keys():
        if given[name].default is given[name].empty and given[name].kind is not POSITIONAL_ONLY:
            yield f"requires {name}, which LangGraph lacks"


def faults(name, theirs, ours):
    if isinstance(theirs, str):
        if theirs != ours:
            yield f"is {ours!r}, not {theirs!r}"
    elif hasattr(theirs, "__required_keys__"):
        if missing := theirs.__annotations__.keys() - ours.__annotations__.keys() - LEFT_OUT:
            yield f"lacks the keys {sorted(missing)}"
    elif inspect.isclass(theirs) or inspect.isroutine(theirs):
        if name not in BUILT_BY_THE_ENGINE:
            yield from signature_faults(theirs, ours)
        if getattr(theirs, "_fields", None) != getattr(ours, "_fields", None):
            yield "is not the same named tuple"
        if dataclasses.is_dataclass(theirs) and not dataclasses.is_dataclass(ours):
            yield "is not a dataclass"
    if inspect.isclass(theirs) and issubclass(theirs, BaseException):
        bases = {base.__name__ for base in theirs.__mro__} - {b.__name__ for b in ours.__mro__}
        if bases:
            yield f"does not extend {sorted(bases)}"


@pytest.mark.parametrize("module", NAMES)
def test_names_and_signatures(module):
    theirs, ours = import_module(f"langgraph.{module}"), import_module(f"surestep.{module}")
    found = []
    for name in NAMES[module].split():
        for path in (name, *(f"{name}.{member}" for member in MEMBERS.get(name, "").split())):
            pair = [theirs, ours]
            for part in path.split("."):
                pair = [getattr(pair[0], part), getattr(pair[1], part, None)]
            problems = ["is missing"] if pair[1] is None else faults(path, *pair)
            found += [f"{path} {problem}" for problem in problems]
    assert [fault for fault in found if fault != VERSION_3_STREAMS] == []


def test_the_comparison_notices_each_kind_of_fault():
    def theirs(a, b, c=1, *, d=2, e=None): ...
    def ours(b, a, c, f, *, d=3): ...

    assert [*faults("f", theirs, ours)] == [
        "does not take a in place 0",
        "does not take b in place 1",
        "requires c",
        "has d=3, not 2",
        "has no parameter e",
        "requires f, which LangGraph lacks",
    ]
