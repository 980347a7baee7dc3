"""The superstep machine.

A `State` is values and a frontier: the work that is due. A step is

    plan(state)  ->  the engine runs the tasks, in any order  ->  commit(state, outcomes)

Tasks read ``state.values``, which nothing changes until `commit` replaces it, so no task sees
a write of its own step. `commit` takes outcomes in the order of `plan`, so the order in which
tasks finish never shows. Both cost O(the step's tasks and writes).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from surestep._core.outcome import Merged, Outcome, Write
from surestep._core.topology import Topology, join_target
from surestep._messages import only_messages
from surestep._values.copying import copy_data
from surestep.channels.base import MISSING
from surestep.constants import START
from surestep.types import Overwrite, Send

Due = tuple[str, int | None, Send | None]
"""A task that is due: its node, its position among the step's Sends, and its input."""

UNSTARTED = -2
"""The step number of a thread that has had no input."""

_WRAPPERS = frozenset({dict, Overwrite})  # A dict may be an Overwrite that has been through JSON.


@attrs.define(eq=False)
class State:
    """One checkpoint. Its collections are never changed in place, so copies may share them."""

    values: dict[str, Any]
    step: int = UNSTARTED
    """The number of the step that made this state. A thread's first input makes step -1."""

    # The frontier.
    start: Send | None = None
    """Input that the entry node has not yet received."""
    nodes: Sequence[str] = ()
    sends: Sequence[Send] = ()
    joins: dict[str, frozenset[str]] = {}
    """For each unfinished join, the sources that have finished."""
    changed_joins: dict[str, frozenset[str]] = {}
    """The finished sources of joins that a deploy has changed, kept until their targets are due."""
    deferred: frozenset[str] = frozenset()
    joined: frozenset[str] = frozenset()
    """The nodes that a join has made due.

    An edit keeps them, since the join will not fire again.
    """

    unset: frozenset[str] = frozenset()
    """Reducer keys that hold their declared default, which the first input replaces."""
    writes: Sequence[Write] = ()
    written: dict[str, Any] = {}
    """The writes of the latest merge, and the keys that it changed."""
    replaced: Sequence[Write] = ()
    """The earlier values of the keys that callers have written since this step became due."""
    wrote: list[Write] | None = None
    """For a subgraph that is a node, the writes of its own nodes. See `handback`."""


def new_state(topology: Topology, stored: dict[str, Any] | None = None) -> State:
    """Return a state with nothing due, in which each key has its stored or its initial value."""
    state = State({})
    for key, channel in topology.channels.items():
        if stored and key in stored:
            state.values[key] = stored[key]
        elif channel.default and (default := channel.default()) is not None:
            state.values[key] = default
            state.unset |= {key}
        elif channel.value is not MISSING:
            state.values[key] = channel.empty()
    return state


def begin(topology: Topology, state: State, arg: Any) -> None:
    """Replace the due work with new input. Joins and deferred nodes go on waiting."""
    state.start = Send(topology.entry, arg)
    state.nodes = state.sends = state.writes = state.replaced = ()
    state.written = {}
    state.changed_joins = {}
    state.step += 1


def forget_missing_nodes(topology: Topology, state: State) -> None:
    """Drop the due work of nodes that a deploy has removed."""
    state.nodes = [name for name in state.nodes if name in topology.nodes]
    state.sends = [send for send in state.sends if send.node in topology.nodes]
    state.deferred = state.deferred.intersection(topology.nodes)


def plan(state: State) -> list[Due]:
    """List the next step's tasks in merge order: nodes by name, then Sends as they were sent."""
    due: list[Due] = []
    if state.start:
        due.append((state.start.node, None, state.start))
    for name in state.nodes:
        due.append((name, None, None))
    if state.sends:
        for index, send in enumerate(state.sends):
            due.append((send.node, index, send))
    return due


def merge(
    topology: Topology, values: dict[str, Any], writes: Sequence[Write], *, fade: bool = True
) -> Merged:
    """Return new values with ``writes`` applied. ``values`` itself is not changed."""
    written, merged, channels = dict(writes), values.copy(), topology.channels
    try:
        if len(written) == len(writes):
            # Most steps write each key once. A plain key or a sum then needs no call of its
            # channel.
            replacing, adding = topology.replacing, topology.adding
            for key, value in writes:
                if type(value) not in _WRAPPERS:
                    if key in adding:
                        merged[key] = values[key] + value
                        continue
                    if key in replacing:
                        merged[key] = value
                        continue
                merged[key] = channels[key].merge(values.get(key, MISSING), (value,))
        else:
            for key, batch in by_key(writes).items():
                merged[key] = channels[key].merge(values.get(key, MISSING), batch)
    except Exception as error:
        error.add_note(f"While merging the writes to key {key!r}")
        raise
    grew = len(merged) != len(values)
    for key in topology.fading:
        if fade and key not in written:
            merged[key] = channels[key].merge(values.get(key, MISSING), ())
        if merged.get(key) is MISSING:
            del merged[key]
    if grew and len(merged) > 1:
        merged = _in_order(topology, merged)
    return merged, writes, written


def _in_order(topology: Topology, values: dict[str, Any]) -> dict[str, Any]:
    """Put the keys in the schema's order, so that a view of all keys is a single dict copy."""
    return {key: values[key] for key in topology.channels if key in values}


def by_key(writes: Iterable[Write]) -> dict[str, list[Any]]:
    batches: dict[str, list[Any]] = {}
    for key, value in writes:
        batches.setdefault(key, []).append(value)
    return batches


def preview(topology: Topology, state: State, outcome: Outcome, alone: bool) -> dict[str, Any]:
    """Return the values that a router sees: the step's values, with its own node's writes.

    If the task is ``alone`` in its step, `commit` reuses this merge. Otherwise the writes will be
    merged again, so a reducer that may work in place is given copies.
    """
    values = _base(topology, state, outcome) if state.unset else state.values
    writes = fresh_writes(topology, state, outcome) if state.replaced else outcome.writes
    if not alone:
        return merge(topology, *_expendable(topology, values, writes))[0]
    merged = outcome.merged = merge(topology, values, writes)
    return merged[0]


def _expendable(
    topology: Topology, values: dict[str, Any], writes: list[Write]
) -> tuple[dict[str, Any], list[Write]]:
    risky = {key for key, _ in writes if not topology.channels[key].pure}
    if not risky:
        return values, writes
    values = {key: copy_data(value) if key in risky else value for key, value in values.items()}
    return values, [(key, copy_data(new) if key in risky else new) for key, new in writes]


def combine(topology: Topology, state: State, outcomes: Sequence[Outcome]) -> Merged:
    """Merge the writes of ``outcomes``, in order."""
    if state.replaced:
        outcomes = [attrs.evolve(o, writes=fresh_writes(topology, state, o)) for o in outcomes]
    if len(outcomes) == 1:
        only = outcomes[0]
        values = _base(topology, state, only) if state.unset else state.values
        return only.merged or merge(topology, values, only.writes)
    return merge(topology, state.values, _competing(topology, state.values, outcomes))


def fresh_writes(topology: Topology, state: State, outcome: Outcome) -> list[Write]:
    """Leave out what a subgraph only echoes of a value that a caller has replaced since."""
    writes = outcome.writes
    for changed, old in state.replaced:
        if changed in outcome.echoes:
            writes = [write for write in writes if write[0] != changed]
        elif changed in topology.by_id and outcome.node.action.graph and type(old) is list:
            writes = [(k, _new_messages(old, new) if k == changed else new) for k, new in writes]
    return writes


def _competing(
    topology: Topology, values: dict[str, Any], outcomes: Sequence[Outcome]
) -> list[Write]:
    """List all writes, but drop a subgraph's echo of a key that another task also writes."""
    writes = [write for outcome in outcomes for write in outcome.writes]
    if not any(outcome.echoes or outcome.node.action.graph for outcome in outcomes):
        return writes
    counts, writes = Counter(key for key, _ in writes), []
    for outcome in outcomes:
        for key, value in outcome.writes:
            if counts[key] > 1 and key in outcome.echoes:
                continue
            if counts[key] > 1 and key in topology.by_id and outcome.node.action.graph:
                value = _new_messages(values.get(key, ()), value)
            writes.append((key, value))
    return writes


def _new_messages(current: Sequence[Any], handed_back: Any) -> Any:
    """Leave out the messages that a subgraph was given, which would undo another's edit."""
    if type(handed_back) is not list:
        return handed_back
    given = {message.id: message for message in only_messages(current)}
    olds = (given.get(getattr(message, "id", None)) for message in handed_back)
    return [new for old, new in zip(olds, handed_back) if old is not new and old != new]


def values_so_far(topology: Topology, state: State, outcomes: Sequence[Outcome]) -> Merged:
    """Return the values with the writes of a step's finished tasks, for showing a stopped step."""
    try:
        return combine(topology, state, outcomes)
    except Exception:  # The step will fail with this error, but the thread must stay readable.
        return state.values, (), {}


def commit(topology: Topology, state: State, outcomes: Sequence[Outcome]) -> None:
    """Finish a step: merge its writes, and work out which tasks are due next."""
    state.values, state.writes, state.written = combine(topology, state, outcomes)
    due: set[str] = set()
    sends: list[Send] = []
    for outcome in outcomes:
        node = outcome.node
        due.update(node.successors)
        for target in outcome.goto:
            if isinstance(target, str):
                due.add(target)
            else:
                sends.append(target)
    if topology.joins:
        state.joined = _arrive(topology, state, outcomes)
        due |= state.joined
    if state.changed_joins:
        reached = due | {outcome.node.name for outcome in outcomes}
        unreached = (name for name in state.changed_joins if join_target(name) not in reached)
        state.changed_joins = {name: state.changed_joins[name] for name in unreached}
    state.start, state.replaced = None, ()
    state.sends = sends
    state.nodes = sorted(
        _defer(topology, state, due) if topology.deferred or state.deferred else due
    )
    state.step += 1
    if state.unset:
        state.written = dict.fromkeys(state.unset) | state.written
        state.unset = frozenset()


def steer(topology: Topology, state: State, outcome: Outcome) -> None:
    """Apply a caller's `Command` to the step that is due, without finishing it."""
    old = {key: state.values.get(key) for key, _ in outcome.writes}
    state.replaced = [*state.replaced, *old.items()]
    state.values, writes, written = merge(topology, state.values, outcome.writes, fade=False)
    state.writes, state.written = [*state.writes, *writes], state.written | written
    state.unset -= written.keys()
    due = {target for target in outcome.goto if isinstance(target, str)}
    state.sends = [*state.sends, *(t for t in outcome.goto if isinstance(t, Send))]
    if state.nodes or state.start:
        state.deferred |= due & topology.deferred
        state.nodes = sorted({*state.nodes, *(due - topology.deferred)})
    elif due:
        state.nodes = sorted(_defer(topology, state, due))


def _base(topology: Topology, state: State, outcome: Outcome) -> dict[str, Any]:
    """Return the values to merge into. Input replaces a declared default and is not added to it."""
    if outcome.node.name != START:
        return state.values
    given = state.unset.intersection(key for key, _ in outcome.writes)
    return state.values | {key: topology.channels[key].empty() for key in given}


def _arrive(topology: Topology, state: State, outcomes: Sequence[Outcome]) -> frozenset[str]:
    """Tell joins which of their sources ran, and return the targets of the complete joins."""
    arrivals: dict[str, set[str]] = {}
    for outcome in outcomes:
        for join in outcome.node.joins:
            arrivals.setdefault(join.name, set()).add(outcome.node.name)
    joins, ready = state.joins.copy(), set()
    for name, sources in arrivals.items():
        join = topology.joins[name]
        joins[name] = joins.get(name, frozenset()) | sources
        if len(joins[name]) == len(join.sources):
            ready.add(join.target)
            if join.target not in topology.deferred:
                del joins[name]
    state.joins = joins
    return frozenset(ready)


def _defer(topology: Topology, state: State, due: set[str]) -> Iterable[str]:
    """Hold deferred nodes back while anything else is due."""
    waiting = state.deferred | (due & topology.deferred)
    due = due - waiting
    if due or state.sends:
        state.deferred = waiting
        return due
    state.deferred = frozenset()
    # A deferred node's join stays complete until the node is released, which is now.
    state.joins = {n: seen for n, seen in state.joins.items() if seen != topology.joins[n].sources}
    return waiting
