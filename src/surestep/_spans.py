"""The seam through which tracers watch runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

import attrs


@attrs.frozen
class Work:
    """A graph's run, or one attempt of a node, a task or a router, as it starts.

    A ``RunnableCallable`` that asks for a span within its node's counts as a router.
    """

    kind: Literal["graph", "node", "task", "router"]
    name: str
    input: Any
    config: dict[str, Any]
    """The config of the code inside. A tracer may put callbacks in it."""
    tags: Sequence[str] = ()
    run_id: Any = None
    on_asyncio: bool = False


class Span:
    def enter(self) -> None:
        """Called in a context that only the work and its descendants have."""

    async def end(self, output: Any) -> None:
        pass

    async def fail(self, error: BaseException) -> None:
        """Also called for pauses and cancellation."""

    async def announce(self, method: str, event: Callable[[Any], Any]) -> None:
        """Report a graph's pause or resumption. ``event`` takes the span's own id."""


class Tracer(Protocol):
    def listens(self, config: dict[str, Any]) -> bool:
        """Asked once for each run. Unless some tracer says yes, the run makes no spans."""

    async def start(self, work: Work) -> Span: ...


tracers: list[Tracer] = []
