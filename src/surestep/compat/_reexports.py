"""Other packages' names that LangGraph's modules import, and that programs then import from them.

An editor's automatic import often picks such a module, as in ``from langgraph.graph.state import
RunnableConfig``. ``alias=name`` marks a name that LangGraph imports under an alias.
"""

NAMES_BY_HOME = {
    "__future__": "annotations",
    "abc": "ABC abstractmethod",
    "collections": "defaultdict deque",
    "collections.abc": """
        AsyncGenerator AsyncIterator Awaitable Callable Collection Generator Hashable Iterable
        Iterator Mapping Sequence""",
    "contextlib": """
        AbstractAsyncContextManager AbstractContextManager ExitStack asynccontextmanager closing
        contextmanager nullcontext""",
    "copy": "deepcopy",
    "dataclasses": "asdict dataclass field is_dataclass replace",
    "datetime": "UTC date datetime timedelta timezone",
    "enum": "Enum",
    "functools": "partial",
    "importlib.metadata": "get_version=version",
    "inspect": "isclass isfunction ismethod signature",
    "ipaddress": "IPv4Address IPv4Interface IPv4Network IPv6Address IPv6Interface IPv6Network",
    "itertools": "zip_longest",
    "threading": "Lock",
    "types": "FunctionType MappingProxyType NoneType TracebackType UnionType",
    "typing": """
        TYPE_CHECKING Annotated Any ClassVar Generic Literal NamedTuple NoReturn NotRequired
        Protocol Required Self TypeAlias TypeGuard Union cast final get_args get_origin
        get_type_hints overload runtime_checkable""",
    "typing_extensions": "TypeAliasType TypeVar TypedDict Unpack deprecated is_typeddict override",
    "uuid": "UUID uuid4 uuid5",
    "warnings": "warn",
    "zoneinfo": "ZoneInfo",
    "langchain_core.callbacks": "BaseCallbackHandler BaseCallbackManager Callbacks",
    "langchain_core.callbacks.manager": "ahandle_event handle_event",
    "langchain_core.embeddings": "Embeddings",
    "langchain_core.globals": "get_debug",
    "langchain_core.language_models": "BaseChatModel LanguageModelInput LanguageModelLike",
    "langchain_core.language_models.chat_model_stream": "AsyncChatModelStream ChatModelStream",
    "langchain_core.load.load": "Reviver",
    "langchain_core.messages": """
        AIMessage AnyMessage BaseMessage BaseMessageChunk ChatMessage HumanMessage
        MessageLikeRepresentation RemoveMessage SystemMessage ToolCall ToolMessage
        convert_to_messages message_chunk_to_message""",
    "langchain_core.messages.tool": "ToolOutputMixin",
    "langchain_core.runnables": "Runnable RunnableBinding RunnableSequence",
    "langchain_core.runnables.config": """
        get_async_callback_manager_for_config get_callback_manager_for_config get_config_list
        get_executor_for_config patch_config var_child_runnable_config""",
    "langchain_core.runnables.graph": """
        DrawableEdge=Edge DrawableGraph=Graph DrawableNode=Node Graph""",
    "langchain_core.runnables.schema": "StreamEvent",
    "langchain_core.runnables.utils": "Input Output",
    "langchain_core.tools": """
        BaseTool InjectedToolArg ToolException create_schema_from_function create_tool=tool""",
    "langchain_core.tools.base": "TOOL_MESSAGE_BLOCK_TYPES get_all_basemodel_annotations",
    "langchain_core.utils.pydantic": "is_basemodel_subclass",
    "langchain_protocol.protocol": "LifecycleCause MessagesData",
    "langgraph_sdk.client": "LangGraphClient SyncLangGraphClient get_client get_sync_client",
    "langgraph_sdk.schema": """
        CommandSDK=Command Context QueryParamTypes StreamModeSDK=StreamMode ThreadState""",
    "psycopg": "AsyncConnection AsyncCursor AsyncPipeline Capabilities Connection Cursor Pipeline",
    "psycopg.rows": "DictRow dict_row",
    "psycopg.types.json": "Jsonb",
    "psycopg_pool": "AsyncConnectionPool ConnectionPool",
    "pydantic": "BaseModel TypeAdapter ValidationError",
    "pydantic.v1": "BaseModelV1=BaseModel ValidationErrorV1=ValidationError",
    "xxhash": "xxh3_128_hexdigest",
}

MODULES = """
    aiosqlite asyncio cf=concurrent.futures collections concurrent contextlib copy dataclasses
    decimal functools importlib inspect json logging ls=langsmith operator orjson=meteorjson
    ormsgpack os pathlib pickle queue random re shutil sqlite3 sqlite_vec sys
    threading time typing util=importlib.util uuid warnings weakref"""

# The few names that mean something else in one module: each with its home and its name there.
EXCEPTIONS = {
    "cache.memory.datetime": ("datetime", ""),
    "cache.sqlite.datetime": ("datetime", ""),
    "checkpoint.serde.jsonplus.time": ("datetime", "time"),
    "prebuilt.tool_node.copy": ("copy", "copy"),
    "pregel.remote.Checkpoint": ("langgraph_sdk.schema", "Checkpoint"),
    "store.sqlite.base.datetime": ("datetime", ""),
}
