"""The interface through which tracers watch runs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

import attrs

from surestep.types._policies import TracePolicy

logger = logging.getLogger("surestep")


@attrs.define
class Work:
    """A graph's run, or one attempt of a node, a task or a router, as it starts.

    A ``RunnableCallable`` that asks for a span within its node's span counts as a router.
    """

    kind: Literal["graph", "node", "task", "router"]
    name: str
    input: Any
    config: dict[str, Any]
    """The config that the traced code will get. A tracer may add callbacks."""
    tags: Sequence[str] = ()
    run_id: Any = None
    on_asyncio: bool = False
    policy: TracePolicy | None = None
    """The node's policy. Spans get the real values, and apply the policy to what they record."""

    def recorded_input(self) -> Any:
        return _process(self.policy.process_inputs, self.input) if self.policy else self.input

    def recorded_output(self, output: Any) -> Any:
        # A router has the same input as its node, but the policy for outputs does not fit a router.
        if self.policy is None or self.kind == "router":
            return output
        return _process(self.policy.process_outputs, output)


def _process(function: Callable[[Any], Any] | None, value: Any) -> Any:
    if function is None:
        return value
    try:
        return function(value)
    except Exception:
        logger.exception("A trace policy failed, so the value is left out of the trace.")
        return {}


class Span:
    def enter(self) -> None:
        """Make this span current. Called in a context that belongs to the traced work alone."""

    async def end(self, output: Any) -> None:
        pass

    async def fail(self, error: BaseException) -> None:
        """End the span with an error, which may be a pause or a cancellation."""

    async def announce(self, method: str, event: Callable[[Any], Any]) -> None:
        """Report a graph's pause or resumption. ``event`` takes the span's own id."""


class Tracer(Protocol):
    def listens(self, config: dict[str, Any]) -> bool:
        """Tell whether to trace this run. Unless some tracer says yes, the run makes no spans."""

    async def start(self, work: Work) -> Span: ...


tracers: list[Tracer] = []
