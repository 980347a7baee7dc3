"""Classes that LangGraph has deprecated, and that programs still use."""

from typing import Annotated, Any, Literal
from uuid import uuid4
from warnings import warn

from typing_extensions import TypedDict  # pydantic refuses typing's own before Python 3.12

from surestep.errors import GraphInterrupt
from surestep.graph.message import AnyMessage, add_messages
from surestep.graph.state import StateGraph
from surestep.types import Interrupt
from surestep.warnings import LangGraphDeprecatedSinceV10


class MessageGraph(StateGraph[Any, None, Any, Any]):
    """A graph whose whole state is a list of messages."""

    def __init__(self) -> None:
        advice = "MessageGraph is deprecated. Use StateGraph(MessagesState)."
        warn(advice, LangGraphDeprecatedSinceV10, stacklevel=2)
        super().__init__(Annotated[list[AnyMessage], add_messages])  # type: ignore[arg-type]


class NodeInterrupt(GraphInterrupt):
    """Raise it to pause a node, which runs again from its top when the thread is continued."""

    def __init__(self, value: Any, id: str | None = None) -> None:
        advice = "NodeInterrupt is deprecated. Call interrupt(value)."
        warn(advice, LangGraphDeprecatedSinceV10, stacklevel=2)
        # A question is answered once, so each pause needs an id of its own.
        super().__init__([Interrupt(value, id or uuid4().hex)])


class HumanInterruptConfig(TypedDict):
    """Which kinds of `HumanResponse` a reviewer may give."""

    allow_ignore: bool
    allow_respond: bool
    allow_edit: bool
    allow_accept: bool


class ActionRequest(TypedDict):
    """What an agent wants to do."""

    action: str
    args: dict[str, Any]


class HumanInterrupt(TypedDict):
    """A question for `interrupt`, in the shape that Agent Inbox shows."""

    action_request: ActionRequest
    config: HumanInterruptConfig
    description: str | None


class HumanResponse(TypedDict):
    """The answer to a `HumanInterrupt`."""

    type: Literal["accept", "ignore", "response", "edit"]
    args: str | ActionRequest | None
