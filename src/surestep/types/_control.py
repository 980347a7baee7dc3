"""How nodes and callers steer a run."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import Any, ClassVar, Generic, Literal, TypeVar, overload
from warnings import warn

from surestep._extras import needs_extra
from surestep._langchain.bases import ToolOutputMixin
from surestep._langchain.context import running
from surestep.errors import INVALID_RESUME_NOTE
from surestep.types._policies import TimeoutPolicy
from surestep.warnings import LangGraphDeprecatedSinceV10

T = TypeVar("T")
N = TypeVar("N", bound=Hashable)


@dataclass(init=False, repr=False, slots=True, unsafe_hash=True)
class Send:
    """Run ``node`` in the next step with ``arg`` in place of the state.

    ``timeout`` replaces the node's own for this one task.
    """

    node: str
    arg: Any
    timeout: TimeoutPolicy | None

    def __init__(
        self, /, node: str, arg: Any, *, timeout: float | timedelta | TimeoutPolicy | None = None
    ) -> None:
        self.node = node
        self.arg = arg
        self.timeout = None if timeout is None else TimeoutPolicy.coerce(timeout)

    def __repr__(self) -> str:
        timeout = f", timeout={self.timeout!r}" if self.timeout else ""
        return f"Send(node={self.node!r}, arg={self.arg!r}{timeout})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Command(Generic[N], ToolOutputMixin):
    """An update with somewhere to go, returned by a node or given to a run as its input.

    Args:
        graph: `Command.PARENT` to apply the command to the graph that runs this one.
        update: Anything that a node may return, or a list of ``(key, value)`` pairs.
        resume: The answer to the waiting interrupt, or a dict of answers by interrupt id.
        goto: Nodes and `Send`s to run next, besides those that edges lead to.
    """

    graph: str | None = None
    update: Any | None = None
    resume: Any | None = None
    goto: Send | Sequence[Send | N] | N = ()

    PARENT: ClassVar[Literal["__parent__"]] = "__parent__"

    def __repr__(self) -> str:
        given = ((f.name, getattr(self, f.name), f.default) for f in fields(self))
        shown = (f"{name}={value!r}" for name, value, default in given if value is not default)
        return f"Command({', '.join(shown)})"


@dataclass(slots=True)
class Overwrite:
    """Set a key to ``value``, bypassing its reducer and the step's other writes to the key."""

    value: Any
    type: Literal["__overwrite__"] = "__overwrite__"


@dataclass(slots=True)
class Interrupt(Generic[T]):
    """A question that a paused node has asked. Its ``id`` addresses the answer."""

    value: Any
    id: str = "placeholder-id"
    response_schema: dict[str, Any] | None = field(default=None, kw_only=True)

    @property
    def interrupt_id(self) -> str:
        """The deprecated name of ``id``."""
        warn("`interrupt_id` is deprecated. Use `id`.", LangGraphDeprecatedSinceV10, stacklevel=2)
        return self.id


@overload
def interrupt(value: Any, *, response_schema: type[T]) -> T: ...
@overload
def interrupt(value: Any, *, response_schema: dict[str, Any] | None = None) -> Any: ...
def interrupt(value: Any, *, response_schema: Any = None) -> Any:
    """Pause the run with ``value`` as a question, or return the answer once it has one.

    A resumed node runs again from its top, and its calls are matched to answers by order.
    ``response_schema`` is a JSON schema to show with the question, or a type that pydantic
    also checks the answer against. An answer that fails raises pydantic's error, and the
    question stays open.
    """
    if response_schema is None or isinstance(response_schema, dict):
        return running().ask(value, response_schema)
    with needs_extra("pydantic", "A type as response_schema"):
        from pydantic import TypeAdapter, ValidationError
    adapter = TypeAdapter(response_schema)
    answer = running().ask(value, adapter.json_schema())
    try:
        return adapter.validate_python(answer)
    except ValidationError as error:
        error.add_note(INVALID_RESUME_NOTE)
        raise
