"""OpenTelemetry spans for runs, nodes and tasks."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable
from typing import Any

import attrs

from surestep._engine.spans import Span, Work, tracers
from surestep._extras import needs_extra
from surestep.constants import CONF, START
from surestep.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from surestep.version import __version__

with needs_extra("otel", "surestep.otel"):
    from opentelemetry import context, trace

__all__ = ["instrument", "uninstrument"]

_MAX_TEXT = 16_000
_OUTCOMES = {GraphInterrupt: "paused", GraphDrained: "drained", GraphBubbleUp: "ok"}


def instrument(
    tracer_provider: trace.TracerProvider | None = None, *, record_state: bool = False
) -> None:
    """Make spans for every run that starts from now on. A second call replaces the first.

    Args:
        tracer_provider: Where the spans go. By default, OpenTelemetry's global provider.
        record_state: Also record inputs, outputs and error messages, which often quote state.
    """
    uninstrument()
    tracers.append(
        _Tracer(trace.get_tracer("surestep", __version__, tracer_provider), record_state)
    )


def uninstrument() -> None:
    """Undo `instrument`. Runs that have started keep their spans."""
    tracers[:] = [tracer for tracer in tracers if not isinstance(tracer, _Tracer)]


@attrs.frozen
class _Tracer:
    tracer: trace.Tracer
    record_state: bool

    def listens(self, config: dict[str, Any]) -> bool:
        return True

    async def start(self, work: Work) -> Span:
        if work.kind == "router" or work.name == START:
            return Span()
        attributes: dict[str, str | int] = {"surestep.kind": work.kind}
        if (thread_id := work.config.get(CONF, {}).get("thread_id")) is not None:
            attributes["surestep.thread_id"] = str(thread_id)
        if work.kind != "graph":
            attributes["surestep.step"] = work.config["metadata"]["langgraph_step"]
        started = self.tracer.start_span(work.name, attributes=attributes)
        span = _Span(started, work, self.record_state)
        span.record("surestep.input", work.recorded_input)
        return span


@attrs.define
class _Span(Span):
    span: trace.Span
    work: Work
    record_state: bool
    outcome: str = "ok"

    def enter(self) -> None:
        # Nothing has to be detached, since the context ends with the work.
        context.attach(trace.set_span_in_context(self.span))

    def record(self, name: str, value: Callable[[], Any]) -> None:
        if self.record_state and self.span.is_recording():
            with contextlib.suppress(Exception):  # A broken __repr__ must not fail the run.
                self.span.set_attribute(name, repr(value())[:_MAX_TEXT])

    async def announce(self, method: str, event: Callable[[Any], Any]) -> None:
        if method == "on_interrupt":
            self.outcome = "paused"

    async def end(self, output: Any) -> None:
        self.record("surestep.output", lambda: self.work.recorded_output(output))
        self._close(self.outcome)

    async def fail(self, error: BaseException) -> None:
        for kind, outcome in _OUTCOMES.items():
            if isinstance(error, kind):
                return self._close(outcome)
        if not isinstance(error, Exception):
            return self._close("cancelled")
        name = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
        if self.record_state:
            self.span.record_exception(error)
        else:
            frames = "".join(traceback.format_tb(error.__traceback__))
            self.span.add_event(
                "exception", {"exception.type": name, "exception.stacktrace": frames}
            )
        self.span.set_attribute("error.type", name)
        self.span.set_status(trace.StatusCode.ERROR, name)
        return self._close("error")

    def _close(self, outcome: str) -> None:
        self.span.set_attribute("surestep.outcome", outcome)
        self.span.end()
