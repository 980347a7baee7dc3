"""What happened on one thread, as a property sees it and as a failure prints it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import attrs

from surestep.testing._values import picture, shorten

T = TypeVar("T")


class Outage(ConnectionError):
    """The error of a model or a tool that a story has made fail, before it could act."""


class NotEnded(BaseException):
    """Leaves a property that asks for the result of a story which has none."""


@attrs.define(eq=False)
class Input:
    """The person sent input."""

    value: Any

    def __str__(self) -> str:
        return f"The person sends {_show(self.value)}"


@attrs.define(eq=False)
class NodeRun:
    """A node started. One inside a subgraph is named as ``outer/inner``."""

    node: str

    def __str__(self) -> str:
        return f"{self.node} runs"


@attrs.define(eq=False)
class ModelCall:
    """A model was sent the messages of ``prompt``, and gave a ``reply`` or an ``error``."""

    node: str
    prompt: list[Any]
    reply: Any = None
    error: BaseException | None = None

    def __str__(self) -> str:
        if self.reply is None:
            return f"{self.node}: the model fails" if self.error else f"{self.node} calls the model"
        calls = [_call(call["name"], call["args"]) for call in self.reply.tool_calls]
        calls += [f"{it['name']} with broken JSON" for it in self.reply.invalid_tool_calls]
        if not calls:
            return f"{self.node}: the model says {_show(self.reply.content)}"
        says = f"says {_show(self.reply.content)} and " if self.reply.content else ""
        return f"{self.node}: the model {says}asks for {' and '.join(calls)}"


@attrs.define(eq=False)
class ToolCall:
    """A tool was started with valid arguments, and gave a ``result`` or an ``error``."""

    node: str
    name: str
    args: dict[str, Any]
    result: Any = None
    error: BaseException | None = None

    def __str__(self) -> str:
        ending = f"returns {_show(self.result)}"
        if self.error:
            ending = (
                "fails" if isinstance(self.error, Outage) else f"raises {type(self.error).__name__}"
            )
        return f"{self.node}: {_call(self.name, self.args)} {ending}"


@attrs.define(eq=False)
class Answer:
    """The person answered the ``question`` that was given to ``interrupt()``."""

    question: Any
    value: Any

    def __str__(self) -> str:
        return f"The person is asked {_show(self.question)}, and answers {_show(self.value)}"


@attrs.define(eq=False)
class Disruption:
    """A run was cut short: by a ``"crash"``, a ``"stop"``, or a model's or tool's ``"error"``."""

    kind: str

    def __str__(self) -> str:
        return {
            "crash": "The process crashes",
            "stop": "The person presses Stop",
            "error": "The run fails with that error",
        }[self.kind]


@attrs.define(eq=False)
class State:
    """The outermost graph finished a step, with these values."""

    values: Any


Event = Input | NodeRun | ModelCall | ToolCall | Answer | Disruption | State


@attrs.frozen(repr=False)
class Story:
    """All that happened on one thread, in order. A property is a function of a story."""

    events: Sequence[Event]
    ended: bool = False
    """Whether the last run reached the end of the graph."""
    _output: Any = None
    _named_tools: set[str] = attrs.Factory(set)

    @property
    def result(self) -> Any:
        """What the last run returned. A property that reads this skips stories with no end."""
        if not self.ended:
            raise NotEnded
        return self._output

    @property
    def states(self) -> list[Any]:
        """The state after each step of the outermost graph."""
        return [event.values for event in self._all(State)]

    @property
    def nodes(self) -> list[str]:
        """The nodes, in the order in which they started. A node that starts again is repeated."""
        return [event.node for event in self._all(NodeRun)]

    @property
    def inputs(self) -> list[Any]:
        """The first input, and any follow-ups."""
        return [event.value for event in self._all(Input)]

    @property
    def answers(self) -> list[Answer]:
        return self._all(Answer)

    @property
    def model_calls(self) -> list[ModelCall]:
        return self._all(ModelCall)

    def tool_calls(self, name: str | None = None) -> list[ToolCall]:
        """List the calls of any tool, or of the tool with this name, except those made to fail."""
        self._named_tools.update([name] if name else ())  # A report lists any that is misspelt.
        calls = [call for call in self._all(ToolCall) if not isinstance(call.error, Outage)]
        return [call for call in calls if name in (None, call.name)]

    def before(self, event: Event) -> Story:
        """Return the part of the story that came before one of its events."""
        return Story(self.events[: self.events.index(event)], named_tools=self._named_tools)

    def _all(self, kind: type[T]) -> list[T]:
        return [event for event in self.events if isinstance(event, kind)]

    def lines(self) -> Iterator[str]:
        told = [event for event in self.events if not isinstance(event, State)]
        for event, following in zip(told, [*told[1:], None]):
            # The next line may name the node anyway.
            inner = getattr(following, "node", "")
            is_own = isinstance(event, NodeRun) and isinstance(following, ModelCall | ToolCall)
            if not isinstance(event, NodeRun) or not (
                (is_own and inner == event.node) or inner.startswith(f"{event.node}/")
            ):
                yield str(event)
        if self.ended:
            yield "The run ends"

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def __repr__(self) -> str:  # pytest prints this in a failed assertion.
        return "story"


def _show(value: Any) -> str:
    return str(picture(value))


def _call(name: str, args: dict[str, Any]) -> str:
    return shorten(f"{name}({', '.join(f'{key}={value!r}' for key, value in args.items())})")
