"""Where to find each name that a module of LangGraph's has, and surestep's does not define.

Programs import a name from any module that happens to hold it, and a name means the same in all
of them. So one table serves every module. It holds only text, so a miss imports nothing.
"""

from importlib import import_module
from typing import Any
from warnings import warn

from surestep.compat._left_out import ADVICE, stand_in
from surestep.warnings import LangGraphDeprecatedSinceV10

_NAMES_BY_HOME = {
    "compat._deprecated": """
        ActionRequest HumanInterrupt HumanInterruptConfig HumanResponse MessageGraph
        NodeInterrupt""",
    "compat._validation": "ValidationNode",
    "compat._helpers": """
        DEFAULT_RUNTIME DeprecatedKwargs InvalidModuleError TranscriptConflictError _ensure_ttl
        _should_bind_tools copy_checkpoint create_checkpoint create_error_message empty_checkpoint
        ensure_config logger maybe_add_typed_methods patch_configurable""",
    "compat._annotations": """
        ANNIndexConfig C ChannelProtocol Conn ContextT_contra F GraphCallbacks HNSWConfig
        IVFFlatConfig KeyFuncT LifecyclePayload ManagedValueMapping ManagedValueSpec Messages
        MetadataInput N NodeInputT NodeInputT_contra P Prompt ProtocolEvent R ResponseT Row
        RunnableLike S SendProtocol SerdeEvent SerdeEventListener StateLike StateNodeSpec
        StateSchema StateSchemaType StreamChunk StructuredResponseSchema SubgraphStatus T
        TransformerFactory U UUID UntypedSerializerProtocol V""",
    # The rest are surestep's own, which LangGraph's modules import from one another.
    "_engine.config": "merge_configs",
    "_keys": "RETURN",
    "_langchain.bases": "RunnableConfig",
    "cache.base": "BaseCache",
    "callbacks": "GraphInterruptEvent GraphResumeEvent",
    "channels": "BaseChannel BinaryOperatorAggregate DeltaChannel EphemeralValue LastValue Topic",
    "channels.base": "MISSING Update Value",
    "checkpoint.base": """
        EXCLUDED_METADATA_KEYS WRITES_IDX_MAP BaseCheckpointSaver ChannelVersions Checkpoint
        CheckpointMetadata CheckpointTuple DeltaChannelHistory PendingWrite SerializerProtocol
        get_checkpoint_id get_checkpoint_metadata get_serializable_checkpoint_metadata
        writes_sort_key""",
    "checkpoint.serde.encrypted": "EncryptedSerializer",
    "checkpoint.serde.jsonplus": "JsonPlusSerializer",
    "checkpoint.serde.types": "ERROR INTERRUPT RESUME SCHEDULED",
    "config": "get_config get_store get_stream_writer",
    "constants": "CONF CONFIG_KEY_CHECKPOINTER END PREVIOUS START TAG_HIDDEN TASKS",
    "errors": """
        EmptyChannelError ErrorCode GraphBubbleUp GraphDrained GraphInterrupt GraphRecursionError
        InvalidUpdateError ParentCommand""",
    "graph": "StateGraph add_messages",
    "graph._specs": "BranchSpec",
    "graph.message": "REMOVE_ALL_MESSAGES",
    "managed": "RemainingSteps",
    "nodes": "RunnableCallable",
    "prebuilt.tool_node": "ToolCallWithContext",
    "pregel": "Pregel",
    "pregel._node": "PregelNode",
    "pregel.protocol": "PregelProtocol",
    "runtime": "BaseUser ExecutionInfo RunControl Runtime ServerInfo",
    "store.base": """
        NOT_PROVIDED BaseStore GetOp Item ListNamespacesOp MatchCondition NamespacePath NotProvided
        Op PutOp Result SearchItem SearchOp TTLConfig ensure_embeddings get_text_at_path
        tokenize_path validate_op_namespace""",
    "store.base.batch": "AsyncBatchedBaseStore",
    "store.postgres.base": "PoolConfig PostgresIndexConfig",
    "store.sqlite.base": "SqliteIndexConfig",
    "types": """
        All CachePolicy CheckpointPayload Checkpointer Command Durability GraphOutput Interrupt
        PregelTask RetryPolicy Send StateSnapshot StateUpdate StreamMode StreamPart StreamWriter
        TaskPayload TaskResultPayload TimeoutPolicy default_retry_on ensure_valid_checkpointer""",
    "typing": "ContextT InputT OutputT StateT",
    "warnings": """
        LangGraphDeprecatedSinceV05 LangGraphDeprecatedSinceV10 LangGraphDeprecatedSinceV11
        LangGraphDeprecatedSinceV13""",
}
HOMES = {name: home for home, names in _NAMES_BY_HOME.items() for name in names.split()}

_PUBLIC_KEYS = "checkpoint_id checkpoint_map checkpoint_ns thread_id"
_PRIVATE_KEYS = """
    cache call durability node_finished read resume_map resuming runner_submit runtime scratchpad
    send stream stream_messages_v2 strict_resume task_id"""
_MSGPACK_TYPES = """
    CONSTRUCTOR_SINGLE_ARG CONSTRUCTOR_POS_ARGS CONSTRUCTOR_KW_ARGS METHOD_SINGLE_ARG PYDANTIC_V1
    PYDANTIC_V2 NUMPY_ARRAY DELTA_SNAPSHOT TRANSCRIPT_REF"""
CONSTANTS = {
    **{f"CONFIG_KEY_{key.upper()}": key for key in _PUBLIC_KEYS.split()},
    **{f"CONFIG_KEY_{key.upper()}": f"__pregel_{key}" for key in _PRIVATE_KEYS.split()},
    **{f"EXT_{name}": code for code, name in enumerate(_MSGPACK_TYPES.split())},
    "CACHE_NS_WRITES": "__pregel_ns_writes",
    "EMPTY_BYTES": b"",
    "EMPTY_SEQ": (),
    "INPUT": "__input__",
    "LATEST_VERSION": 2,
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
    if name in CONSTANTS:
        found: Any = CONSTANTS[name]
    elif name in HOMES:
        found = getattr(import_module(f"surestep.{HOMES[name]}"), name)
    elif name in ADVICE:
        found = stand_in(name, ADVICE[name])
    else:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if module == "surestep.constants":
        advice = "Import it from types" if HOMES.get(name) == "types" else "It is private"
        warn(f"constants.{name} is deprecated. {advice}.", LangGraphDeprecatedSinceV10, 3)
    return found
