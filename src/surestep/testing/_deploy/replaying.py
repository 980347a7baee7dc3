"""Does a stored step again with new edges, routers and reducers, and compares how it ends.

The stored results of the step's tasks stand in for its nodes. Routers are called, but off the
network. A difference is reported only if nothing else would explain it.
"""

from __future__ import annotations

import asyncio
import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

from surestep._core.action import Action
from surestep._core.checkpoints import Saved, check_readable
from surestep._core.outcome import Outcome, route
from surestep._core.step import State, by_key, commit, new_state, plan, preview
from surestep._core.topology import Node, Router, Topology
from surestep._engine.config import DEFAULT_RECURSION_LIMIT
from surestep._engine.program import Program
from surestep._langchain.bases import Runnable
from surestep._langchain.runnables import RunnableCallable
from surestep._values.copying import copy_data
from surestep.channels.base import MISSING
from surestep.constants import CONF, START
from surestep.errors import SerializationError
from surestep.testing._code import is_users, parts_of, words_in
from surestep.testing._deploy.problems import Problem
from surestep.testing._deploy.resuming import describe
from surestep.testing._network import offline
from surestep.testing._returns import Target, parts_in, results_of
from surestep.testing._shape import show
from surestep.testing._source import Opaque, edits_objects
from surestep.testing._values import differences, picture
from surestep.types import Command, Send

Targets = Sequence[str | Send]

_RETRIES = (*range(8), *[DEFAULT_RECURSION_LIMIT] * 12)
"""A router that differs is asked again: with few steps left, and in case it chooses at random."""
_NEEDS_A_RUN = {"get_config", "get_runtime", "get_store", "get_stream_writer", "interrupt"}
_in_router: ContextVar[bool] = ContextVar("in_router", default=False)


class _Unanswerable(BaseException):
    """Says why a router's choice cannot be worked out from what is stored."""


class Replayer:
    def __init__(self, runner: asyncio.Runner) -> None:
        self._runner = runner
        self._unanswerable: dict[int, str] = {}
        """Why a router has given no answer, by its id, so that it is not called again."""

    @classmethod
    @contextmanager
    def open(cls) -> Iterator[Replayer]:
        def refuse(host: str) -> BaseException | None:
            return _Unanswerable("uses the network") if _in_router.get() else None

        with asyncio.Runner() as runner, offline((), refuse):
            yield cls(runner)

    def replay(self, topology: Topology, before: Saved, after: Saved) -> Iterator[Problem]:
        """Compare the step that led from one checkpoint to the next with what new code does."""
        try:
            before.check_step(topology)
            check_readable(it.values.get(key) for it in (before, after) for key in topology.keys)
        except SerializationError as error:
            yield Problem("changed", "An earlier checkpoint cannot be loaded.", str(error))
            return
        try:
            yield from self._compare(topology, before, after)
        except _Unanswerable as error:
            yield Problem("unchecked", str(error))
        except Exception as error:
            reason = f"The step of {_names(after.ran or [START])} would now fail."
            yield Problem("changed", reason, describe(error))

    def _compare(self, topology: Topology, before: Saved, after: Saved) -> Iterator[Problem]:
        state = before.restore(topology)
        tasks = before.due(topology, state)
        outcomes = [task.outcome for task in tasks if task.outcome]
        # A node may have gone, or a run that saved only at its exit may have skipped steps.
        if not tasks or len(outcomes) < len(tasks) or after.metadata.get("step") != state.step + 1:
            return
        old = state.values
        for outcome in outcomes:
            outcome.goto = self._targets(topology, state, outcome, after, alone=len(tasks) == 1)
        commit(topology, state, outcomes)
        for key, writes in by_key(state.writes).items():
            if key in after.values and not _are_same(after.values[key], state.values.get(key)):
                writers = [it.node for it in outcomes]
                yield from _merge_problems(topology, key, old, writes, after, writers)
        then = State({})
        after.restore_frontier(then)
        if (went := _due(then)) != (goes := _due(state)):
            ran = _names(sorted({task.name for task in tasks}))
            reason = f"After {ran} it went to {_names(went)}, and would now go to {_names(goes)}."
            yield Problem("changed", reason)

    def _targets(
        self, topology: Topology, state: State, outcome: Outcome, after: Saved, *, alone: bool
    ) -> list[str | Send]:
        """Return what a task would choose now. Stored targets are its own, then its routers'."""
        node, stored = outcome.node, outcome.goto
        may_jump = _may_jump(node) or isinstance(state.start and state.start.arg, Command)
        if not node.routers:
            return stored if may_jump else []
        # The next checkpoint also has what the node changed in place, as its routers saw it.
        values = new_state(topology, after.values).values
        if not alone:
            values = preview(topology, state, outcome, alone=False)

        def ask(remaining: int) -> list[str | Send]:
            choices = ((it, self._ask(node, it, values, remaining, after)) for it in node.routers)
            return [
                it for router, choice in choices for it in route(topology, node, router, choice)
            ]

        def agrees(targets: Targets) -> bool:
            own = len(stored) - len(targets) if may_jump else 0
            return sorted(_nodes(stored[max(own, 0) :])) == sorted(_nodes(targets))

        try:
            first = ask(DEFAULT_RECURSION_LIMIT)
            if agrees(first) or any(agrees(ask(remaining)) for remaining in _RETRIES):
                return stored
            if not topology.untracked:
                return first
        except Exception:
            if not topology.untracked:
                raise
        raise _Unanswerable(
            f"The router after {show(node.name)} does not repeat its choice, but it may have read "
            f"a key that is never stored, such as {topology.untracked[0]!r}."
        )

    def _ask(
        self, node: Node, router: Router, values: dict[str, Any], remaining: int, after: Saved
    ) -> Any:
        action = router.action
        wants = action.wants if action.func else action.awants
        labels = {"thread_id": after.thread_id, **after.metadata}
        given = {"config": {CONF: labels, "metadata": labels}} if wants else {}
        token = _in_router.set(True)
        try:
            if reason := self._unanswerable.get(id(router)):
                raise _Unanswerable(reason)
            if set(wants) - {"config"} or _needs_a_run(action):
                raise _Unanswerable("may read what is not stored, such as the run's context")
            state = router.view.read(values, remaining)
            function: Any = action.func or action.afunc
            choice = function(state, **given)
            if inspect.iscoroutine(choice):
                return self._runner.run(choice, context=copy_context())
            return choice
        except _Unanswerable as error:
            self._unanswerable[id(router)] = str(error)
            raise _Unanswerable(f"The router after {show(node.name)} {error}.") from None
        finally:
            _in_router.reset(token)


def _merge_problems(
    topology: Topology,
    key: str,
    old: dict[str, Any],
    writes: list[Any],
    after: Saved,
    nodes: list[Node],
) -> Iterator[Problem]:
    channel, stored = topology.channels[key], after.values[key]
    merged, again = (
        picture(channel.merge(copy_data(old.get(key, MISSING)), copy_data(writes)))
        for _ in range(2)
    )
    noise = [found.path for found in differences(merged, again)]  # ids, clocks and chance
    found = [
        it for it in differences(picture(stored), merged, (repr(key),)) if it.path[1:] not in noise
    ]
    if not found:
        return
    # A checkpoint also has what a node changed in place, before the same writes were merged.
    if any(map(_edits_objects, nodes)) and not _are_same(stored, writes[-1]):
        last = writes[-1]
        is_added = channel.appends and type(stored) is type(last) is list
        ends_with_it = is_added and _are_same(stored[len(stored) - len(last) :], last)
        if ends_with_it or _are_same(channel.merge(stored, writes), stored):
            yield Problem("unchecked", f"A node seems to change state[{key!r}] in place.")
            return
    was, now = found[0].sides()
    detail = f"{found[0].place} became {was}, and would now be {now}."
    yield Problem(
        "changed", f"The writes to {key!r} would now be merged into another value.", detail
    )


def _are_same(one: Any, other: Any) -> bool:
    with suppress(Exception):  # An array has no plain answer.
        if one == other:
            return True
    return picture(one) == picture(other)  # This also passes over the ids of messages.


def _due(state: State) -> list[str]:
    return sorted([*(name for name, _, _ in plan(state)), *state.deferred])


def _nodes(targets: Targets) -> list[str]:
    return [target if isinstance(target, str) else target.node for target in targets]


def _names(nodes: Sequence[str]) -> str:
    return (
        " and ".join(show(name) + " several times" * (n > 1) for name, n in Counter(nodes).items())
        or "END"
    )


@cache
def _may_jump(node: Node) -> bool:
    """Tell whether a node may choose targets itself, with a Command or a Send."""
    source = node.action.source
    if not (inspect.isfunction(source) and is_users(source)):
        return node.name != START
    if any(isinstance(part, Program) for part in parts_of(source)):  # for Command.PARENT
        return True
    try:
        return any(isinstance(part, Target) for it in results_of(source) for part in parts_in(it))
    except Opaque:
        return not words_in(source).isdisjoint({"Command", "Send", "goto"})


@cache
def _needs_a_run(router: Action) -> bool:
    is_chain = isinstance(router.source, Runnable) and not isinstance(
        router.source, RunnableCallable
    )
    return is_chain or not _NEEDS_A_RUN.isdisjoint(words_in(router.source))


@cache
def _edits_objects(node: Node) -> bool:
    return any(
        edits_objects(part) for part in parts_of(node.action.source) if inspect.isfunction(part)
    )
