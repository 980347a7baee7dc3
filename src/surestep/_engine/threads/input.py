"""Prepares a thread's state for new input."""

from __future__ import annotations

from typing import Any

from surestep._core.checkpoints import Saved, check_readable, check_replaceable
from surestep._core.handback import hand_down, shares
from surestep._core.inputs import close_tool_calls, keep_finished, read_input
from surestep._core.mixing import refuse_langgraphs
from surestep._core.outcome import Write, read_result
from surestep._core.records import Progress
from surestep._core.schema import ROOT
from surestep._core.step import State
from surestep._engine.saving.journal import Journal
from surestep._engine.saving.resumption import Resumption
from surestep._engine.tasks.task import Scope
from surestep._engine.threads.locating import Finder, is_on_branch
from surestep.constants import CONF, START
from surestep.types import Command


def read_new_input(
    scope: Scope, state: State, input: Any, memory: dict[str, Any]
) -> tuple[Any, list[Write]]:
    """Return the entry node's argument and its writes, without keys that the graph ignores."""
    topology, parent = scope.topology, scope.parent
    if topology.input is None:
        refuse_langgraphs(type(input), "The input")
        return input, []
    if isinstance(input, Command):
        outcome = read_result(topology, topology.nodes[START], input)
        return Command(update=outcome.writes, goto=outcome.goto), outcome.writes
    run_id = _unused_run_id(scope) if topology.preparing and not scope.outer else None
    writes = read_input(topology, state.values, input, run_id, quiet=scope.outer is not None)
    if scope.is_node and parent and parent.index is None:
        writes = hand_down(parent.scope.topology, topology, state, writes, memory)
    return writes[0][1] if writes and ROOT in topology.keys else dict(writes), writes


def _unused_run_id(scope: Scope) -> Any:
    """Return the run id from which the input's message ids derive, unless the last run used it."""
    run_id = scope.config[CONF].get("run_id")
    last = run_id and scope.journal and scope.journal.metadata.get("run_id")
    return None if last and str(last) == str(run_id) else run_id


def abandon_step(
    scope: Scope, journal: Journal, saved: Saved, state: State, input: list[Write], *, is_head: bool
) -> None:
    """Tidy up the unfinished step of a stored thread that is about to take ``input``."""
    topology = scope.topology
    replaced = dict(input)
    check_readable(value for key, value in state.values.items() if key not in replaced)
    check_replaceable(topology, state.values, input)
    if topology.input is None or not (state.nodes or state.sends):
        return
    # The results of a partly finished step count only at the thread's newest checkpoint.
    progress = saved.progress if is_head else Progress()
    if progress.records:
        finished = [task.outcome for task in saved.due(topology, state) if task.outcome]
        if finished:
            # These tasks may have written other messages, which must follow every tool call's
            # result.
            coming = [write for outcome in finished for write in outcome.writes]
            close_tool_calls(topology, state, progress, coming + input)
            keep_finished(topology, state, finished)
    close_tool_calls(topology, state, progress, input)
    journal.note_changes(state)


async def recall(
    scope: Scope, finder: Finder, saved: Saved, resumption: Resumption
) -> dict[str, Any]:
    """Return a subgraph's older values of the shared keys that some enclosing graph resets.

    The parent's value holds all that was written since that enclosing graph was called, so these
    values come from before that call.
    """
    parent, memory = scope.parent, {}
    if not (parent and scope.is_node and scope.graph.checkpointer is True):
        return {}
    for key in scope.topology.repeating:
        forgetful = shares(parent.scope.topology, scope.topology, key) and _forgets(
            parent.scope, key
        )
        if not forgetful:
            continue

        def is_from_before(other: Saved, ns: str = forgetful.ns) -> bool:
            return ns not in other.parents and is_on_branch(other, resumption)

        if (before := await finder.newest(saved, is_from_before)) and key in before.values:
            memory[key] = before.values[key]
    check_readable(memory.values())
    return memory


def _forgets(scope: Scope, key: str) -> Scope | None:
    """Return this run, or the nearest enclosing run, if it resets the key at each call."""
    while scope.parent and scope.graph.checkpointer is not True:
        topology, around = scope.topology, scope.parent.scope
        passes_through = topology.input and key in topology.input.keys & topology.output.keys
        inherits = scope.is_node and scope.parent.index is None and key in around.topology.keys
        if not (passes_through and inherits):
            return scope
        scope = around
    return None
