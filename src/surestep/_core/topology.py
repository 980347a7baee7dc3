"""A compiled graph, as data. Everything that a step looks up is worked out before it runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs

from surestep._core.action import Action
from surestep._core.policies import Policies
from surestep._core.view import View
from surestep.channels.base import ValueChannel
from surestep.constants import START
from surestep.types import TracePolicy


@attrs.frozen
class Router:
    """A conditional edge. ``ends`` is its path map, from the router's results to nodes."""

    action: Action
    view: View
    ends: Mapping[Hashable, str] | None
    untyped: bool = False
    """Whether the router has no schema of its own, and so also sees whatever its node returned."""
    checked: dict[str, Sequence[Any]] = attrs.field(init=False, factory=dict)
    """Caches the targets of each valid string that the router has returned."""


@attrs.frozen
class Join:
    """An edge that fires once all of its sources have run."""

    sources: frozenset[str]
    target: str
    name: str


def join_target(name: str) -> str:
    """Return a join's target, which follows the last colon. No node's name has a colon."""
    return name.rpartition(":")[2]


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class Node(Policies):
    name: str
    action: Action
    view: View | None = None
    """How the node reads the state.

    None for the entry and for calls, which are given their input.
    """
    successors: tuple[str, ...] = ()
    routers: tuple[Router, ...] = ()
    joins: tuple[Join, ...] = ()
    """The joins that wait for this node."""
    triggers: tuple[str, ...] = ()
    metadata: Mapping[str, Any] | None = None
    trace_policy: TracePolicy | None = None
    handler: Node | None = None
    """The node for `error_handler`, which runs in this node's place after a failure."""

    read: Callable[[Topology, Node, Any], Any] | None = None
    """Turns the node's result into an outcome, if the result is not a state update."""

    guarded: bool = attrs.field(init=False)
    """Whether the node has any policy, and so runs through `perform_guarded`."""
    blocking: bool = attrs.field(init=False)
    """Whether the node and all its routers are sync, and so can share a worker thread."""
    passive: bool = attrs.field(init=False)
    """Whether the node only passes on the input, and so runs no code of the user's."""

    def __attrs_post_init__(self) -> None:
        self.passive = self.name == START and not self.routers
        self.guarded = self.has_policies()
        actions = [self.action, *(router.action for router in self.routers)]
        self.blocking = self.name != START and not any(a.afunc for a in actions)


@attrs.define(eq=False)
class Topology:
    channels: dict[str, ValueChannel[Any]]
    nodes: dict[str, Node]
    entry: str
    input: View | None
    """The keys that input may set. None if the entry takes the input as it is."""
    output: View
    shown: View
    """The keys that streams and snapshots show."""
    deferred: frozenset[str] = frozenset()
    aliases: Mapping[str, str] = attrs.Factory(dict)
    unstored: frozenset[str] = frozenset()
    """Keys that a schema declares, but that take no writes."""
    types: tuple[Any, ...] = ()
    """The schemas, in which a serializer can find classes that it cannot import."""

    keys: frozenset[str] = attrs.field(init=False)
    replacing: frozenset[str] = attrs.field(init=False)
    adding: frozenset[str] = attrs.field(init=False)
    """The keys for which a single write simply replaces the value, or is simply added to it."""
    joins: dict[str, Join] = attrs.field(init=False)
    fading: tuple[str, ...] = attrs.field(init=False)
    repeating: frozenset[str] = attrs.field(init=False)
    """Keys for which merging a write twice may differ from merging it once."""
    by_id: frozenset[str] = attrs.field(init=False)
    """Keys whose messages are merged by id."""
    untracked: tuple[str, ...] = attrs.field(init=False)
    preparing: dict[str, Any] = attrs.field(init=False)
    reported: set[tuple[str, str]] = attrs.field(init=False, factory=set)
    """The pairs of a node and an unknown key that have already caused a warning."""

    def __attrs_post_init__(self) -> None:
        channels = self.channels.items()
        self.keys = frozenset(self.channels)
        self.replacing = frozenset(key for key, channel in channels if channel.replaces)
        self.adding = frozenset(key for key, channel in channels if channel.adds)
        self.joins = {join.name: join for node in self.nodes.values() for join in node.joins}
        self.fading = tuple(key for key, channel in channels if channel.fades)
        self.by_id = frozenset(key for key, channel in channels if hasattr(channel.reducer, "fold"))
        self.repeating = frozenset(key for key, channel in channels if channel.reducer) - self.by_id
        self.untracked = tuple(key for key, channel in channels if not channel.tracked)
        self.preparing = {key: channel.prepare for key, channel in channels if channel.prepare}
