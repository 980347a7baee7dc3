"""Type variables and aliases of LangGraph's, which other packages annotate with."""

from typing import Any, Literal, ParamSpec, TypeVar

from surestep.channels import BaseChannel
from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.graph._specs import NodeSpec
from surestep.types import Send

C, F, N, R, S, T, U, V = map(TypeVar, "CFNRSTUV")
P = ParamSpec("P")
KeyFuncT = TypeVar("KeyFuncT")
ResponseT = TypeVar("ResponseT")
StateSchema = TypeVar("StateSchema")
ContextT_contra = TypeVar("ContextT_contra", contravariant=True)
NodeInputT_contra = TypeVar("NodeInputT_contra", contravariant=True)

ChannelProtocol = BaseChannel
SendProtocol = Send
StateNodeSpec = NodeSpec
StreamChunk = tuple[tuple[str, ...], str, Any]
SubgraphStatus = Literal["started"]
UntypedSerializerProtocol = SerializerProtocol

# These are TypedDicts, which programs also call.
ANNIndexConfig = HNSWConfig = IVFFlatConfig = dict
LifecyclePayload = ProtocolEvent = Row = SerdeEvent = dict

Conn = GraphCallbacks = ManagedValueMapping = ManagedValueSpec = Messages = MetadataInput = Any
Prompt = RunnableLike = SerdeEventListener = StructuredResponseSchema = Any
TransformerFactory = Any
StateSchemaType = type[StateSchema]
