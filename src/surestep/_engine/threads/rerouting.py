"""Brings the work that is due into line with values that an edit has changed.

A checkpoint does not say why a task is due: by a plain edge, a `Command` or a router. So each
router is asked about the values before the edit and after it, and only the difference is applied.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from surestep._core.outcome import Outcome
from surestep._core.step import State, steer
from surestep._core.topology import Topology
from surestep._values.digests import digest_request
from surestep.types import Send


class Choice(NamedTuple):
    """The targets that the routers of one node chose."""

    nodes: frozenset[str]
    sends: Sequence[Send]
    digest: str
    """A digest of the Sends, taken at once, since a reducer may later change their inputs."""

    @classmethod
    def of(cls, targets: Sequence[str | Send]) -> Choice:
        sends = [target for target in targets if isinstance(target, Send)]
        nodes = frozenset(target for target in targets if isinstance(target, str))
        return cls(nodes, sends, digest_request([(send.node, send.arg) for send in sends]))

    def is_due_in(self, state: State) -> bool:
        """Tell whether these targets are due, which is not so if the router now chooses otherwise.

        A router may choose by chance, or may originally have seen only a part of its step's writes.
        """
        due = Counter(send.node for send in state.sends)
        sent = Counter(send.node for send in self.sends)
        has_nodes = self.nodes <= {*state.nodes, *state.deferred}
        return has_nodes and all(due[name] == count for name, count in sent.items())


def reroute(
    topology: Topology,
    state: State,
    ran: Sequence[str],
    choices: Mapping[str, tuple[Choice, Choice]],
) -> None:
    """Replace each node's earlier choice by its later choice, and keep the other due work."""
    still_due = {*state.joined, *(name for one in ran for name in topology.nodes[one].successors)}
    still_due.update(*(after.nodes for _, after in choices.values()))
    for name, (before, after) in choices.items():
        dropped = before.nodes - still_due
        state.nodes = [node for node in state.nodes if node not in dropped]
        state.deferred -= dropped
        # Naming the deferred nodes releases them, if nothing else is left.
        targets: list[str | Send] = [*after.nodes, *state.deferred]
        if not before.digest or before.digest != after.digest:
            replaced = {send.node for send in before.sends}
            state.sends = [send for send in state.sends if send.node not in replaced]
            targets += after.sends
        steer(topology, state, Outcome(topology.nodes[name], [], targets))
