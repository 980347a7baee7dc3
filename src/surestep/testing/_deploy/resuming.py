"""Finds what would keep the newest checkpoint of a namespace from loading, or from going on."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import cache

from surestep._core.checkpoints import DueTask, Saved
from surestep._core.step import State, combine
from surestep._core.topology import Node, Topology, join_target
from surestep._core.unreadable import Unreadable
from surestep._engine.config import DEFAULT_RECURSION_LIMIT
from surestep._engine.program import Program
from surestep._langchain.bases import Runnable
from surestep.channels.base import MISSING
from surestep.errors import SerializationError
from surestep.testing._code import is_users, parts_of, words_in
from surestep.testing._deploy.problems import Problem
from surestep.testing._source import keys_needed_by
from surestep.types import interrupt


def problems_of(topology: Topology, saved: Saved) -> Iterator[Problem]:
    for key in saved.strays(topology):
        yield Problem(
            "changed", f"The state no longer has the key {key!r}, so its value is hidden."
        )
    if unfit := [*_unfit_values(topology, saved)]:
        yield from unfit
    elif not saved.is_over or saved.progress.records:
        try:
            saved.check_step(topology)
            state = saved.restore(topology)
        except Exception as error:
            yield Problem("stuck", "The step that is due cannot be loaded.", describe(error))
        else:
            yield from _obstacles(topology, saved, state)


def describe(error: Exception) -> str:
    text = (
        str(error) if isinstance(error, SerializationError) else f"{type(error).__name__}: {error}"
    )
    return " ".join([*text.split(), *getattr(error, "__notes__", ())])


def _unfit_values(topology: Topology, saved: Saved) -> Iterator[Problem]:
    for key, channel in topology.channels.items():
        value = saved.values.get(key, MISSING)
        if type(value) is Unreadable:
            yield Problem("stuck", f"The value of {key!r} cannot be loaded.", str(value.error))
        elif (
            value is not MISSING
            and channel.appends
            and channel.pure
            and (empty := channel.empty()) is not MISSING
        ):
            try:
                channel.merge(value, [empty])
            except Exception as error:
                reason = f"The reducer of {key!r} cannot add to the stored value."
                yield Problem("stuck", reason, describe(error))


def _obstacles(topology: Topology, saved: Saved, state: State) -> Iterator[Problem]:
    tasks = saved.due(topology, state)
    finished = [task.outcome for task in tasks if task.outcome]
    chosen = (it if isinstance(it, str) else it.node for done in finished for it in done.goto)
    for name in (*(task.name for task in tasks), *sorted(state.deferred), *chosen):
        if name not in topology.nodes:
            yield Problem("stuck", f"It waits to run node {name!r}, which the graph does not have.")
    for name in state.changed_joins:
        yield Problem(
            "changed",
            f"The nodes that {join_target(name)!r} waits for have changed. The run will fail if it "
            "ends without reaching that node.",
        )
    try:
        if finished:
            combine(topology, state, finished)
    except Exception as error:
        yield Problem(
            "stuck", "The results of its finished tasks cannot be merged.", describe(error)
        )
    for task in tasks:
        if (node := topology.nodes.get(task.name)) and not task.record.done:
            yield from _obstacles_to(node, task, saved, state)


def _obstacles_to(node: Node, task: DueTask, saved: Saved, state: State) -> Iterator[Problem]:
    if saved.progress.waiting(task.record) and not _may_ask(node):
        reason = f"Node {node.name!r} no longer calls interrupt(), so it will ignore the answer."
        yield Problem("changed", reason)
    if task.position is not None or node.view is None:  # It is given its input, not the state.
        return
    try:
        input = node.view.read(state.values, DEFAULT_RECURSION_LIMIT)
    except Exception as error:
        yield Problem("stuck", f"The state does not fit node {node.name!r}.", describe(error))
        return
    for key in _keys_needed_by(node) if type(input) is dict else ():
        if key not in input:
            yield Problem("stuck", f"Node {node.name!r} reads state[{key!r}], which is not set.")


@cache
def _keys_needed_by(node: Node) -> list[str]:
    return [*keys_needed_by(node.action.func or node.action.afunc)]


@cache
def _may_ask(node: Node) -> bool:
    """Tell whether a node might call `interrupt`. Only a user's plain function can be ruled out."""
    source = node.action.source
    if not (inspect.isfunction(source) and is_users(source)) or node.routers or node.handler:
        return True
    is_suspect = (it is interrupt or isinstance(it, Program | Runnable) for it in parts_of(source))
    return any(is_suspect) or not words_in(source).isdisjoint({"interrupt", "invoke", "ainvoke"})
