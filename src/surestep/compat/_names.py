"""Where to find each name that a module of LangGraph's has, and surestep's does not define.

Programs import a name from any module that happens to hold it, and a name nearly always means the
same in all of them. So one table serves every module. The table holds only text, so looking for a
name that does not exist imports nothing.
"""

from importlib import import_module
from typing import Any, NamedTuple
from warnings import warn

from surestep.compat import _reexports
from surestep.compat._config_keys import CONFIG_KEYS
from surestep.compat._left_out import ADVICE, stand_in
from surestep.warnings import LangGraphDeprecatedSinceV10


class Home(NamedTuple):
    module: str
    name: str
    """Empty if the module itself is meant."""

    def load(self) -> Any:
        module = import_module(self.module)
        return getattr(module, self.name) if self.name else module


# ``alias=name`` marks something that surestep calls by another name.
_NAMES_BY_HOME = {
    "compat._deprecated": """
        ActionRequest HumanInterrupt HumanInterruptConfig HumanResponse MessageGraph
        NodeInterrupt""",
    "compat._validation": "ValidationNode",
    "compat._helpers": """
        DEFAULT_RUNTIME DeprecatedKwargs InvalidModuleError TranscriptConflictError _ensure_ttl
        coerce_timeout_policy coerce_to_runnable
        copy_checkpoint create_checkpoint create_error_message empty_checkpoint ensure_config
        logger maybe_add_typed_methods patch_configurable recast_checkpoint_ns""",
    "compat._agent_helpers": """
        _get_prompt_runnable=prompt_runnable _handle_tool_error=explain_tool_error""",
    "compat._annotations": """
        ANNIndexConfig C ChannelProtocol Conn ContextT_contra F GraphCallbacks HNSWConfig
        IVFFlatConfig KeyFuncT LifecyclePayload ManagedValueMapping ManagedValueSpec Messages
        MetadataInput N NodeInputT_contra P Prompt ProtocolEvent R ResponseT Row
        RunnableLike S SendProtocol SerdeEvent SerdeEventListener StateNodeSpec
        StateSchema StateSchemaType StreamChunk StructuredResponseSchema SubgraphStatus T
        TransformerFactory U UntypedSerializerProtocol V""",
    # The rest are surestep's own, which LangGraph's modules import from one another.
    "_core.action": "is_async_callable=is_async",
    "_engine.config": "DEFAULT_RECURSION_LIMIT merge_configs",
    "_keys": "RETURN",
    "_langchain.bases": "RunnableConfig",
    "_messages.delta": "_messages_delta_reducer=merge_message_writes",
    "_values.digests": "default_cache_key",
    "cache.base": "BaseCache FullKey Namespace ValueT",
    "callbacks": "GraphInterruptEvent GraphResumeEvent",
    "channels": """
        BaseChannel BinaryOperatorAggregate DeltaChannel EphemeralValue LastValue Topic
        UntrackedValue""",
    "channels.base": "MISSING Update Value",
    "checkpoint.base": """
        EXCLUDED_METADATA_KEYS WRITES_IDX_MAP BaseCheckpointSaver ChannelVersions Checkpoint
        CheckpointMetadata CheckpointTuple DeltaChannelHistory PendingWrite SerializerProtocol
        get_checkpoint_id get_checkpoint_metadata get_serializable_checkpoint_metadata
        writes_sort_key""",
    "checkpoint.serde.base": "CipherProtocol",
    "checkpoint.serde.encrypted": "EncryptedSerializer",
    "checkpoint.serde.jsonplus": "JsonPlusSerializer",
    "checkpoint.serde.types": "ERROR INTERRUPT RESUME SCHEDULED",
    "config": "get_config get_store get_stream_writer",
    "constants": "CONF CONFIG_KEY_CHECKPOINTER END PREVIOUS START TAG_HIDDEN TASKS",
    "errors": """
        EmptyChannelError ErrorCode GraphBubbleUp GraphDrained GraphInterrupt GraphRecursionError
        InvalidUpdateError NodeError ParentCommand is_invalid_resume""",
    "func._task": "SyncAsyncFuture=Future",
    "graph": "StateGraph add_messages",
    "graph._specs": "BranchSpec",
    "graph.message": "REMOVE_ALL_MESSAGES",
    "graph._signatures": "StateNode",
    "graph.state": "CompiledStateGraph",
    "managed.is_last_step": "IsLastStepManager RemainingSteps RemainingStepsManager",
    "nodes": "RunnableCallable",
    "prebuilt._agent": "_validate_chat_history=check_history",
    "prebuilt._failures": "_infer_handled_types=handled_by",
    "prebuilt._inputs": "_get_state_value=value_of",
    "prebuilt._models": "_should_bind_tools=needs_binding",
    "prebuilt.tool_node": "ToolCallWithContext ToolNode",
    "pregel": "Pregel",
    "pregel._node": "PregelNode",
    "pregel.protocol": "PregelProtocol",
    "runtime": "BaseUser ExecutionInfo RunControl Runtime ServerInfo",
    "store.base": """
        NOT_PROVIDED BaseStore GetOp IndexConfig Item ListNamespacesOp MatchCondition NamespacePath
        NotProvided Op PutOp Result SearchItem SearchOp TTLConfig ensure_embeddings
        get_text_at_path tokenize_path validate_op_namespace""",
    "store.base.batch": "AsyncBatchedBaseStore",
    "store.postgres.base": "PoolConfig PostgresIndexConfig",
    "store.sqlite.base": "SqliteIndexConfig",
    "types": """
        All CachePolicy CheckpointPayload Checkpointer Command Durability GraphOutput Interrupt
        Overwrite PregelTask RetryPolicy Send StateSnapshot StateUpdate StreamMode StreamPart
        StreamWriter TaskPayload TaskResultPayload TimeoutPolicy TracePolicy default_retry_on
        ensure_valid_checkpointer""",
    "typing": "ContextT InputT NodeInputT OutputT StateLike StateT",
    "warnings": """
        LangGraphDeprecatedSinceV05 LangGraphDeprecatedSinceV10 LangGraphDeprecatedSinceV11
        LangGraphDeprecatedSinceV13""",
}


def _entries(text: str) -> list[tuple[str, str]]:
    """Read a table's text as pairs: LangGraph's name for something, and its own name."""
    return [(entry.partition("=")[0], entry.rpartition("=")[2]) for entry in text.split()]


_ALL_BY_HOME = {f"surestep.{home}": names for home, names in _NAMES_BY_HOME.items()}
_ALL_BY_HOME |= _reexports.NAMES_BY_HOME
HOMES = {
    alias: Home(home, name)
    for home, names in _ALL_BY_HOME.items()
    for alias, name in _entries(names)
} | {alias: Home(module, "") for alias, module in _entries(_reexports.MODULES)}

_MSGPACK_TYPES = """
    CONSTRUCTOR_SINGLE_ARG CONSTRUCTOR_POS_ARGS CONSTRUCTOR_KW_ARGS METHOD_SINGLE_ARG PYDANTIC_V1
    PYDANTIC_V2 NUMPY_ARRAY DELTA_SNAPSHOT TRANSCRIPT_REF"""
CONSTANTS: dict[str, Any] = {
    **CONFIG_KEYS,
    **{f"EXT_{name}": code for code, name in enumerate(_MSGPACK_TYPES.split())},
    "CACHE_NS_WRITES": "__pregel_ns_writes",
    "EMPTY_BYTES": b"",
    "EMPTY_SEQ": (),
    "INPUT": "__input__",
    "LATEST_VERSION": 2,
    "NO_WRITES": "__no_writes__",
    "NS_END": ":",
    "NS_SEP": "|",
    "NULL_TASK_ID": "00000000-0000-0000-0000-000000000000",
    "OVERWRITE": "__overwrite__",
    "PROMPT_RUNNABLE_NAME": "Prompt",
    "PRUNE_STRATEGIES": ("keep_latest", "delete"),
    "PULL": "__pregel_pull",
    "PUSH": "__pregel_push",
    "ROOT": "__root__",
    "TOOL_EXECUTION_ERROR_TEMPLATE": (
        "Error executing tool '{tool_name}' with kwargs {tool_kwargs} with error:\n {error}\n"
        " Please fix the error and try again."
    ),
}


def find(module: str, name: str) -> Any:
    """Return what ``module.name`` is on LangGraph, or raise `AttributeError`."""
    if exception := _reexports.EXCEPTIONS.get(f"{module.partition('.')[2]}.{name}"):
        found = Home(*exception).load()
    elif name in CONSTANTS:
        found = CONSTANTS[name]
    elif name in HOMES:
        found = HOMES[name].load()
    elif name in ADVICE:
        found = stand_in(name, ADVICE[name])
    else:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if module == "surestep.constants":
        advice = "Import it from types" if name in ("Interrupt", "Send") else "It is private"
        warn(f"constants.{name} is deprecated. {advice}.", LangGraphDeprecatedSinceV10, 3)
    return found
