"""What makes a run stop between two steps: breakpoints, the recursion limit and a drain."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from surestep._core.records import caller_id
from surestep._core.step import State, plan
from surestep._core.topology import join_target
from surestep._engine.config import recursion_limit_of
from surestep._engine.options import Options
from surestep._engine.program import breakpoints
from surestep._engine.tasks.task import Scope, Step, Task
from surestep._keys import INTERRUPT
from surestep.constants import CONF
from surestep.errors import GraphDrained, GraphInterrupt, GraphRecursionError, InvalidUpdateError

RETRYING = "__pregel_retrying"
"""The ``configurable`` key by which a worker says that it is attempting ``run_id`` again."""


class Stops:
    status = "pending"
    """Which kind of breakpoint has stopped the run, if any has."""
    last_step = 0
    """The last step that the recursion limit allows."""

    def __init__(self, scope: Scope, options: Options) -> None:
        graph = scope.graph
        self.limit = recursion_limit_of(scope.config)
        self._before: Collection[str] = graph.interrupt_before_nodes
        self._after: Collection[str] = graph.interrupt_after_nodes
        self.are_the_calls = bool(options.interrupt_before or options.interrupt_after)
        """Whether this call set the breakpoints, so that a stop at one must be recorded."""
        if options.interrupt_before:
            self._before = breakpoints(graph.topology, options.interrupt_before)
        if options.interrupt_after:
            self._after = breakpoints(graph.topology, options.interrupt_after)

    def is_breakpoint(self, state: State, ran: Sequence[str]) -> bool:
        due = (name for name, _, _ in plan(state))
        return _any_in(due, self._before) or _any_in(ran, self._after)

    def check(self, step: Step, tasks: Sequence[Task], ran: Sequence[Task] | None) -> None:
        """Raise if the run must stop before ``tasks``.

        ``ran`` is the step before, or None if the run is continuing from where it stopped.
        """
        scope = step.scope
        breaks = (self._before or self._after) and (ran is not None or _is_retry(scope))
        if breaks and self._after:
            journal = scope.journal if ran is None else None
            names = [*journal.writers, *journal.sent] if journal else _names(ran or ())
            self._stop_at(scope, self._after, names, "interrupt_after")
        if step.remaining < 0:
            raise GraphRecursionError(
                f"Recursion limit of {self.limit} reached without hitting a stop condition. "
                "Check that each cycle has a way out, or raise `recursion_limit` in the config."
            )
        if breaks:
            self._stop_at(scope, self._before, _names(tasks), "interrupt_before")
        if not tasks and step.state.changed_joins:
            _check_changed_joins(scope, step.state)
        if tasks and scope.control._reason is not None and _can_be_continued(scope):
            raise GraphDrained(scope.control._reason)

    def _stop_at(
        self, scope: Scope, breakpoints: Collection[str], names: Iterable[str], status: str
    ) -> None:
        if _any_in(names, breakpoints):
            self.status = status
            # The next call may not set the same breakpoints, but must know that the thread stopped
            # at one.
            if self.are_the_calls and scope.journal and scope.parent is None:
                scope.journal.add_writes(caller_id(0), [(INTERRUPT, [])])
            raise GraphInterrupt


def _any_in(names: Iterable[str], breakpoints: Collection[str]) -> bool:
    return any(name in breakpoints for name in names)


def _names(tasks: Sequence[Task]) -> list[str]:
    return [task.node.name for task in tasks]


def _can_be_continued(scope: Scope) -> bool:
    """Tell whether a drain may stop this run. A subgraph that has saved nothing must finish."""
    return scope.parent is None or (scope.journal is not None and scope.durability != "exit")


def _is_retry(scope: Scope) -> bool:
    """Tell whether an earlier attempt of this run stopped here without reporting the stop."""
    made = scope.journal.metadata if scope.journal else {}
    is_ours = made.get("source") == "loop" and made.get("run_id") == scope.run_id
    return is_ours and bool(scope.config[CONF].get(RETRYING))


def _check_changed_joins(scope: Scope, state: State) -> None:
    """Raise if a join that a deploy has changed is left waiting as the run ends."""
    waiting = {
        join_target(name) for name, seen in (state.joins | state.changed_joins).items() if seen
    }
    if unreached := waiting.intersection(map(join_target, state.changed_joins)):
        target = min(unreached)
        raise InvalidUpdateError(
            f"Thread {scope.thread_id!r} has nothing left to run, but has not reached node "
            f"{target!r}. The nodes that it waits for were changed while the thread was waiting. "
            f"Run it with Command(goto={target!r}), or give the thread new input."
        )
