"""The parts of LangGraph that surestep leaves out, each with what to use instead.

One unused import must not stop a package, so each name is a class that can be imported,
subclassed and put in annotations. Calling it raises.
"""

from functools import cache
from typing import Any, NoReturn

_CHANNELS = {
    "Wait for several nodes with add_edge([first, second], target).": "NamedBarrierValue",
    "Make a node run last with add_node(..., defer=True).": (
        "LastValueAfterFinish NamedBarrierValueAfterFinish"
    ),
    "Use add_messages or DeltaChannel. The built-in savers store only what has changed.": (
        "TranscriptChannel"
    ),
    "Use IsLastStep or RemainingSteps, or pass your own value as the context.": "ManagedValue",
}
_OTHERS = {
    "Build graphs with StateGraph or @entrypoint.": """
        NodeBuilder ChannelRead ChannelWrite ChannelWriteEntry PregelScratchpad PregelTaskWrites
        _proc_input _scratchpad identifier local_read patch_config""",
    "It serves version 3 event streams. Use stream(version='v2') or astream_events.": """
        AsyncGraphRunStream AsyncSubgraphRunStream CheckpointsTransformer CustomTransformer
        DebugTransformer GraphRunStream LifecycleTransformer MessagesTransformer StreamChannel
        StreamMux StreamProtocol StreamTransformer SubgraphRunStream SubgraphTransformer
        TasksTransformer ToolCallTransformer UpdatesTransformer ValuesTransformer
        _TasksLifecycleBase""",
    "Read a thread with get_state, or a run with stream_mode='tasks' or print_mode.": """
        COLOR_MAPPING TASK_NAMESPACE PregelExecutableTask get_bolded_text get_colored_text
        is_multiple_channel_write map_debug_checkpoint map_debug_task_results map_debug_tasks
        map_task_result_writes rm_pregel_keys tasks_w_writes""",
    "Put a GraphCallbackHandler in the config's callbacks.": """
        get_async_graph_callback_manager_for_config get_sync_graph_callback_manager_for_config""",
    "Use IsLastStep or RemainingSteps.": "is_managed_value",
    "Give CachePolicy a key_func.": "CacheKey",
    "Keep threads in a file with SqliteSaver.": "PersistentDict",
    "Use the ordinary saver, and prune(thread_ids) to drop history.": """
        AsyncShallowPostgresSaver ShallowPostgresSaver""",
    "Wrap the serializer's dumps_typed and loads_typed.": """
        LC_REVIVER SerializerCompat _DeltaSnapshot _msgpack_ext_hook_to_json emit_serde_event
        register_serde_event_listener""",
    "It serves LangGraph's tables, and surestep has its own. Use a saver's or store's methods.": """
        BaseSqliteStore BasePostgresStore PreparedGetQuery Migration get_distance_operator
        load_pending_writes pending_writes_sql search_where MIGRATIONS VECTOR_MIGRATIONS
        NS_MATCH_FUNCTION PLACEHOLDER INSERT_CHECKPOINT_WRITES_SQL SELECT_PENDING_SENDS_SQL
        SELECT_SQL UPSERT_CHECKPOINTS_SQL UPSERT_CHECKPOINT_BLOBS_SQL UPSERT_CHECKPOINT_WRITES_SQL
        PRUNE_BLOBS_SQL PRUNE_CHAIN_SQL PRUNE_CHECKPOINTS_SQL PRUNE_COUNTERS_SQL
        PRUNE_DELETE_THREADS_SQL PRUNE_DELTA_CHANNELS_SQL PRUNE_HEADS_SQL PRUNE_PARENTS_SQL
        PRUNE_REFERENCED_BLOBS_SQL PRUNE_SNAPSHOT_SQL PRUNE_STORED_SQL PRUNE_SUBGRAPH_CALLS_SQL
        PRUNE_UNKEPT_SQL PRUNE_WRITES_SQL PRUNE_WRITTEN_SQL""",
    "Subclass PostgresSaver or BaseCheckpointSaver.": "BasePostgresSaver",
}
ADVICE = {name: advice for advice, names in (_CHANNELS | _OTHERS).items() for name in names.split()}


@cache
def stand_in(name: str, advice: str) -> type:
    from surestep.channels import BaseChannel

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"surestep does not provide {name}. {advice}")

    # A schema calls the channel classes that it names, and would take any other for a reducer.
    bases = (BaseChannel,) if advice in _CHANNELS else ()
    subscript = classmethod(lambda cls, item: cls)
    return type(name, bases, {"__new__": refuse, "__class_getitem__": subscript, "__doc__": advice})
