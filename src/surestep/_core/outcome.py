"""Turns whatever a node or a router returned into checked writes and targets."""

from __future__ import annotations

import logging
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import attrs

from surestep._core.mixing import refuse_langgraphs
from surestep._core.schema import ROOT, field_names
from surestep._core.topology import Node, Router, Topology
from surestep._values.records import is_model
from surestep.channels.binop import as_overwrite
from surestep.constants import END, START
from surestep.errors import InvalidUpdateError
from surestep.types import Command, Overwrite, Send

logger = logging.getLogger("surestep")

Write = tuple[str, Any]
Merged = tuple[dict[str, Any], Sequence[Write], dict[str, Any]]
"""The values after some writes, those writes, and their keys."""


@attrs.define(eq=False)
class Outcome:
    """All that a finished task contributes to its step."""

    node: Node
    writes: list[Write]
    goto: list[str | Send]
    returned: dict[str, Any] | None = None
    """What the node or its subgraph returned, if that was a dict."""
    echoes: Collection[str] = ()
    """The written keys that a subgraph returns unchanged. Any other write to such a key wins."""
    handed_up: Sequence[Command[Any]] = ()
    """Commands for the parent graph."""
    merged: Merged | None = None
    """The merged values, if a router needed them and this is the step's only task."""


def read_result(topology: Topology, node: Node, result: Any) -> Outcome:
    """Turn a node's result into an outcome, or raise `InvalidUpdateError` if it is invalid."""
    if type(result) is dict:
        fits = result and topology.keys.issuperset(result)  # An empty dict may be the root value.
        writes = [*result.items()] if fits else writes_in(topology, node.name, result)
        outcome = Outcome(node, writes, [], result)
    else:
        outcome = Outcome(node, [], [])
        for part in result if _has_commands(result) else (result,):
            _add(topology, outcome, part)
    if topology.preparing:
        outcome.writes = prepare(topology, outcome.writes)
    return outcome


def _has_commands(result: Any) -> bool:
    return isinstance(result, (list, tuple)) and any(isinstance(part, Command) for part in result)


def _add(topology: Topology, outcome: Outcome, part: Any) -> None:
    name = outcome.node.name
    if isinstance(part, Send):
        outcome.goto += targets(topology, name, part)
    elif not isinstance(part, Command):
        outcome.writes += writes_in(topology, name, part)
    elif part.graph == Command.PARENT:
        outcome.handed_up = [*outcome.handed_up, replace(part, graph=None)]
    elif part.graph is not None:
        raise InvalidUpdateError(
            f"Node {name!r} returned Command(graph={part.graph!r}). "
            "Use Command.PARENT for the parent graph, or leave it out for this one."
        )
    else:
        update: Any = part.update
        if _is_pairs(update) and (ROOT not in topology.channels or _is_pairs(update, ROOT)):
            outcome.writes += known(topology, name, update)
        else:
            outcome.writes += writes_in(topology, name, update)
        if part.goto:
            outcome.goto += targets(topology, name, part.goto)


def _is_pairs(update: Any, key: str | None = None) -> bool:
    return isinstance(update, list | tuple) and all(
        type(pair) is tuple
        and len(pair) == 2
        and isinstance(pair[0], str)
        and key in (None, pair[0])
        for pair in update
    )


def writes_in(topology: Topology, name: str, update: Any, *, quiet: bool = False) -> list[Write]:
    """Read an update: a mapping, an instance of a state class, or the root value."""
    if update is None:
        return []
    kind: type = type(update)
    if kind is not dict:
        refuse_langgraphs(kind, _source(name))
    if ROOT in topology.channels:
        return [(ROOT, update)]
    if isinstance(update, Mapping):
        return known(topology, name, update.items(), quiet=quiet)
    if not (keys := _field_names(kind)):
        is_coroutine = hasattr(update, "__await__")
        hint = " It is a coroutine: await it in an `async def` node." if is_coroutine else ""
        raise InvalidUpdateError(
            f"Expected dict, got {reprlib.repr(update)}. {_source(name)} must be a dict of state "
            f"keys, a state object, a Command or None.{hint}"
        )
    pairs = [(key, getattr(update, key)) for key in keys if hasattr(update, key)]
    if is_model(kind):
        # A field that is None only by default is not an update.
        fields, given = update.__pydantic_fields__, update.model_fields_set
        pairs = [p for p in pairs if not (p[1] is fields[p[0]].default is None) or p[0] in given]
    return known(topology, name, pairs, quiet=quiet or not topology.keys.isdisjoint(keys))


_field_names = lru_cache(256)(field_names)


def _source(name: str) -> str:
    return "The input" if name == START else f"The result of node {name!r}"


def known(
    topology: Topology, name: str, pairs: Iterable[Write], *, quiet: bool = False
) -> list[Write]:
    """Keep the writes to keys that exist, and warn once about each unknown key."""
    channels, reported, writes = topology.channels, topology.reported, []
    for key, value in pairs:
        if key in channels:
            writes.append((key, value))
        elif key in topology.aliases:
            writes.append((topology.aliases[key], value))
        elif quiet or key in topology.unstored or (name, key) in reported:
            continue
        elif len(reported) < 100:  # The keys may come from outside, so the set needs a bound.
            reported.add((name, key))
            source = name in topology.nodes and topology.nodes[name].action.source
            _warn_once(getattr(source, "__code__", None) or object(), name, key, tuple(channels))
    return writes


@lru_cache(256)
def _warn_once(code: object, name: str, key: str, keys: tuple[str, ...]) -> None:
    """Warn once for each function, since some libraries compile a new graph at each call."""
    logger.warning("Ignoring key %r from %r: the state has only %s.", key, name, list(keys))


def prepare(topology: Topology, writes: list[Write], run_id: Any = None) -> list[Write]:
    """Give the messages among ``writes`` their ids now, so that a replay keeps the same ids."""
    prepared = []
    for key, value in writes:
        if fix := topology.preparing.get(key):
            seed, fix_whole = run_id and (run_id, key), topology.channels[key].prepare_overwrite
            if not (overwrite := as_overwrite(value)):
                value = fix(value, seed)
            elif overwrite is value:
                value = Overwrite(fix_whole(overwrite.value, seed))
            else:  # The Overwrite came as a JSON dict. Keep that form, which streams show.
                field = "value" if "value" in value else "__overwrite__"
                value = {**value, field: fix_whole(overwrite.value, seed)}
        prepared.append((key, value))
    return prepared


def route(topology: Topology, node: Node, router: Router, choice: Any) -> Sequence[str | Send]:
    """Return the targets that a router's ``choice`` stands for."""
    if type(choice) is str and choice in router.checked:
        return router.checked[choice]
    found = targets(topology, node.name, _translate(node, router, choice))
    if type(choice) is str:
        router.checked[choice] = found
    return found


def _translate(node: Node, router: Router, choice: Any) -> Any:
    ends = router.ends
    if ends is None:
        return choice
    choices = choice if isinstance(choice, (list, tuple)) else (choice,)
    try:
        return [choice if isinstance(choice, Send) else ends[choice] for choice in choices]
    except KeyError as error:
        refuse_langgraphs(type(error.args[0]), f"A route from node {node.name!r}")
        error.add_note(
            f"Router {router.action.name!r} of node {node.name!r} returned {error}, "
            f"but its path map has only {list(ends)}."
        )
        raise


def targets(topology: Topology, source: str, goto: Any) -> list[str | Send]:
    """Check that each target is a node, so that a run never skips work and reports success."""
    nodes = topology.nodes
    found: list[str | Send] = []
    for target in goto if isinstance(goto, (list, tuple)) else (goto,):
        name = target.node if isinstance(target, Send) else target
        if isinstance(name, str) and name in nodes and name != START:
            found.append(nodes[name].name if name is target else target)
        elif name is None or name == START:
            raise ValueError(
                f"Branch did not return a valid destination: node {source!r} was routed to "
                f"{name!r}. Return a node's name, a Send or END."
            )
        elif name != END:
            refuse_langgraphs(type(name), f"A route from node {source!r}")
            raise InvalidUpdateError(
                f"Node {source!r} was routed to {name!r}, which is not a node of this graph. "
                f"Its nodes are {_some([n for n in nodes if n != START])}."
            )
        elif name is not target:
            raise InvalidUpdateError(f"Cannot send a packet to the END node, as {source!r} did.")
    return found


def _some(names: list[str]) -> str:
    return str(names) if len(names) <= 30 else f"{names[:30]} and {len(names) - 30} more"
