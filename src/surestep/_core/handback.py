"""What a subgraph that is a node gives to its parent.

Its output holds what it was given as well as what it made. Merging all of that would apply
the parent's own values a second time. So the subgraph logs its nodes' writes, and:

* for a key that shares the parent's reducer, the parent merges just those writes;
* a plain key that it never wrote is an echo, which competes with no other write;
* nor is such a key written where the parent has a reducer, which would merge it in twice;
* any other key is an ordinary write of the subgraph's final value.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import suppress
from inspect import iscode
from types import CodeType, FunctionType
from typing import Any

from surestep._core.outcome import Outcome, Write, prepare
from surestep._core.schema import ROOT
from surestep._core.step import UNSTARTED, State, by_key
from surestep._core.topology import Node, Topology
from surestep.channels import BinaryOperatorAggregate
from surestep.channels.base import ValueChannel
from surestep.channels.binop import as_overwrite
from surestep.constants import START
from surestep.types import Overwrite

_KEY = operator.itemgetter(0)


def shares(parent: Topology, child: Topology, key: str) -> bool:
    both = key in child.repeating and key in parent.channels
    return both and _are_alike(child.channels[key].reducer, parent.channels[key].reducer)


def _are_alike(one: object, other: object) -> bool:
    """Tell whether two reducers do the same, as a lambda does that is written in two schemas."""
    if one == other:
        return True
    if not (isinstance(one, FunctionType) and isinstance(other, FunctionType)):
        return False
    if one.__closure__ or other.__closure__:
        return False
    return _meaning_of(one, one.__code__) == _meaning_of(other, other.__code__)


def _meaning_of(function: FunctionType, code: CodeType) -> tuple[object, ...]:
    """Return a function's instructions and the objects that they use, but not its name or line."""
    constants = [_meaning_of(function, c) if iscode(c) else repr(c) for c in code.co_consts]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    used = [*map(function.__globals__.get, code.co_names), *defaults]
    return code.co_code, code.co_names, constants, [*map(id, used)]


def hand_down(
    parent: Topology, child: Topology, state: State, writes: list[Write], memory: dict[str, Any]
) -> list[Write]:
    """Make shared keys start at the parent's value, where merging it in would give another.

    ``memory`` has what the subgraph remembers of the keys that its parent has forgotten.
    """
    is_new, handed = state.step == UNSTARTED, []
    for key, value in writes:
        if key in memory:
            value = Overwrite(child.channels[key].merge(memory[key], [value]))
        elif shares(parent, child, key) and not (is_new and key in child.adding):
            value = Overwrite(value)
        handed.append((key, value))
    return handed


def note_writes(topology: Topology, wrote: list[Write], outcomes: Sequence[Outcome]) -> None:
    """Add a step's writes to the log."""
    for outcome in outcomes:
        if outcome.node.name == START:
            continue
        for key, value in outcome.writes:
            if key in topology.repeating:
                wrote.append((key, value))
            elif key not in outcome.echoes and key not in map(_KEY, wrote):
                wrote.insert(0, (key, None))  # in front, where the next search ends soon


def hand_back(
    parent: Topology, node: Node, child: Topology, state: State, *, sent: bool
) -> Outcome:
    """Return the outcome of ``node``, whose subgraph has finished in ``state``.

    A subgraph that was ``sent`` its input got nothing from the parent's keys, so shares none.
    """
    wrote = by_key(state.wrote or ())
    output = child.output.pick(state.values)
    writes: list[Write] = []
    echoes = []
    for key, value in [(ROOT, output)] if child.output.only else output.items():
        if (theirs := parent.channels.get(key)) is None:
            continue
        own = [value]
        if key not in wrote and not isinstance(theirs, BinaryOperatorAggregate):
            echoes.append(key)
        elif not sent and shares(parent, child, key):
            own = wrote.get(key, [])
            if any(map(as_overwrite, own)):
                own = [Overwrite(value)]
            elif len(own) > 1 and theirs.reducer is operator.add:
                own = [theirs.merge(own[0], own[1:])]
        elif not (sent or key in wrote or child.channels[key].reducer) and key in parent.repeating:
            own = []
        writes += [(key, write) for write in own]
    outcome = Outcome(node, prepare(parent, writes) if parent.preparing else writes, [])
    outcome.echoes = echoes
    outcome.returned = None if child.output.only else output
    return outcome


def shown_writes(topology: Topology, node: Node, writes: Sequence[Write]) -> Sequence[Write]:
    """Show a subgraph's writes to a key as one, since readers of a stream expect one update."""
    if node.action.graph is None:
        return writes
    return [(key, _summary(topology.channels.get(key), own)) for key, own in by_key(writes).items()]


def _summary(channel: ValueChannel[Any] | None, writes: list[Any]) -> Any:
    if channel and len(writes) > 1:
        with suppress(Exception):  # say, a removal that makes no sense on an empty value
            return channel.merge(channel.empty(), writes)
    return writes[-1]
