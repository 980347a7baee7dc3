"""The parts of LangGraph that surestep leaves out, each with what to use instead.

One unused import must not stop a package, so each name can be imported. A class or function becomes
a class that can be subclassed and put in annotations, and raises when it is called. A constant
becomes an object that raises when it is read as a text or a collection.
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
        _proc_input _scratchpad identifier local_read AsyncPregelLoop AsyncQueue
        ChannelWriteTupleEntry DEFAULT_BOUND PregelRunner RunnableSeq SyncPregelLoop SyncQueue
        TaskStatus TranscriptForks achannels_from_checkpoint acheckpoint_superseded apply_writes
        channels_from_checkpoint checkpoint_superseded create_checkpoint_plan_for_update_state_api
        delta_channels_overwritten delta_channels_with_pending_writes get_new_channel_versions
        get_runnable_for_entrypoint get_update_as_tuples get_updated_channels_from_tasks map_input
        patch_checkpoint_map prepare_next_tasks put_writes_accepts_task_path read_channels
        read_task_statuses sync_timeout_unsupported task_path_str validate_graph validate_keys
        validate_timeout_supported versions_seen_without_bumps""",
    "Use a graph's get_input_schema, get_output_schema or get_context_jsonschema.": """
        create_model get_cached_annotated_keys get_field_default""",
    "Use a graph's get_graph.": "draw_graph",
    "Use stream_mode='messages' or 'tools'.": """
        StreamMessagesHandler StreamMessagesHandlerV2 StreamToolCallHandler ensure_message_ids
        filter_to_user_tags""",
    "It serves version 3 event streams. Use stream(version='v2') or astream_events.": """
        AsyncGraphRunStream AsyncSubgraphRunStream CheckpointsTransformer CustomTransformer
        DebugTransformer GraphRunStream LifecycleTransformer MessagesTransformer StreamChannel
        StreamMux StreamProtocol StreamTransformer SubgraphRunStream SubgraphTransformer
        TasksTransformer ToolCallTransformer UpdatesTransformer ValuesTransformer
        _TasksLifecycleBase convert_to_protocol_event message_to_events""",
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
        PRUNE_UNKEPT_SQL PRUNE_WRITES_SQL PRUNE_WRITTEN_SQL DELTA_STAGE1_SQL
        build_delta_channels_writes_history build_delta_stage2_sql step_walk_with_row""",
    "Subclass PostgresSaver or BaseCheckpointSaver.": "BasePostgresSaver",
}
ADVICE = {name: advice for advice, names in (_CHANNELS | _OTHERS).items() for name in names.split()}

_WAYS_TO_READ = """
    __add__ __contains__ __format__ __getitem__ __iter__ __len__ __mod__ __radd__ __str__ format
    replace"""


@cache
def stand_in(name: str, advice: str) -> Any:
    from surestep.channels import BaseChannel

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"surestep does not provide {name}. {advice}")

    if name.isupper():
        return type(name, (), dict.fromkeys(_WAYS_TO_READ.split(), refuse))()
    # A schema calls the channel classes that it names, and would take any other for a reducer.
    bases = (BaseChannel,) if advice in _CHANNELS else ()
    subscript = classmethod(lambda cls, item: cls)
    return type(name, bases, {"__new__": refuse, "__class_getitem__": subscript, "__doc__": advice})
