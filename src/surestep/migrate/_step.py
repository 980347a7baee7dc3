"""Works out, from one of LangGraph's checkpoints and no graph, what is due and under which ids.

LangGraph keeps control among the values: a channel ``branch:to:NODE`` for each node, a channel
``join:A+B:NODE`` for each join, and a list of Sends. A node is due when one of its channels is
ready, at a version that the node has not seen.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any
from uuid import UUID

import attrs
from xxhash import xxh3_128_hexdigest

from surestep._core.outcome import Write
from surestep._core.records import PULL, PUSH
from surestep.constants import START, TASKS
from surestep.migrate._source import Header, TaskWrites
from surestep.migrate._values import Unconvertible
from surestep.types import Send

CALLER = "00000000-0000-0000-0000-000000000000"
"""The task that holds the writes of a `Command` that was given as input."""

_BRANCH, _JOIN = "branch:to:", "join:"
_BOOKKEEPING = {
    "__error__",
    "__error_source_node__",
    "__interrupt__",
    "__no_writes__",
    "__resume__",
}
_NODE_IN_PATH = re.compile(f"~{PULL}, (.+?)(, node_error_handler)?(, [0-9]{{10}})*$")


@attrs.frozen
class Due:
    name: str
    index: int | None
    id: str
    path: str


def is_state(key: str) -> bool:
    return not (key in (START, TASKS) or key in _BOOKKEEPING or key.startswith((_BRANCH, _JOIN)))


def is_result(writes: Iterable[Write]) -> bool:
    """Tell whether these are the writes of a task that has finished."""
    return any(key == "__no_writes__" or key not in _BOOKKEEPING for key, _ in writes)


def targets_in(writes: Iterable[Write]) -> list[str | Send]:
    return [
        value if key == TASKS else key.removeprefix(_BRANCH)
        for key, value in writes
        if key == TASKS or key.startswith(_BRANCH)
    ]


def dump_send(send: Send) -> list[Any]:
    return [send.node, send.arg, *([asdict(send.timeout)] if send.timeout else ())]


def question_id(task_ns: str, number: int) -> str:
    return xxh3_128_hexdigest((f"{task_ns}|{number}" if number else task_ns).encode())


class Step:
    """``inside`` are the last parts, ``name:id``, of the namespaces of the step's subgraphs."""

    def __init__(
        self,
        header: Header,
        checkpoint: dict[str, Any],
        tasks: dict[str, TaskWrites],
        inside: Iterable[str],
    ) -> None:
        if checkpoint["v"] != 4:
            raise Unconvertible(
                f"It has a checkpoint of format {checkpoint['v']}. Only format 4 is read."
            )
        self.header, self.checkpoint, self.tasks = header, checkpoint, tasks
        self.values = {k: v for k, v in checkpoint["channel_values"].items() if is_state(k)}
        self.frontier = self._read_frontier()
        self.command = tasks[CALLER].writes if CALLER in tasks else []
        self.due = self._plan([part.partition(":")[::2] for part in inside])

    def ns_of(self, part: str) -> str:
        return f"{self.header.ns}|{part}" if self.header.ns else part

    @property
    def writers(self) -> list[str]:
        """The nodes that ran last."""
        newest = {
            name: max(seen.values())
            for name, seen in self.checkpoint["versions_seen"].items()
            if seen and name != "__interrupt__"
        }
        return sorted(name for name in newest if newest[name] == max(newest.values()))

    def _read_frontier(self) -> dict[str, Any]:
        stored = self.checkpoint["channel_values"]
        nodes, deferred, joins = set(), set(), {}
        for key, value in stored.items():
            if not key.startswith((_BRANCH, _JOIN)):
                continue
            sources, _, node = key.partition(":")[2].rpartition(":")
            # The channels of a deferred node also say whether all else has finished.
            value, released = value if isinstance(value, list) else (value, True)
            ready = key.startswith(_BRANCH) or len("+".join(value)) == len(sources)
            if key.startswith(_JOIN) and value and not (ready and released):
                joins[key] = sorted(value)
            if ready and not released:
                deferred.add(node)
            elif ready and self._is_new(key, node):
                nodes.add(node)
        entry = self._entry()
        frontier = {
            "nodes": sorted(nodes),
            "start": START in stored and self._is_new(START, entry) and [entry, stored[START]],
            "sends": [dump_send(send) for send in stored.get(TASKS, ())],
            "joins": joins,
            "deferred": sorted(deferred),
        }
        return {part: value for part, value in frontier.items() if value}

    def _is_new(self, key: str, node: str) -> bool:
        seen = self.checkpoint["versions_seen"].get(node, {}).get(key)
        return seen is None or self.checkpoint["channel_versions"][key] > seen

    def _entry(self) -> str:
        """Return the node that takes the input, which for an entrypoint is its function."""
        for name, seen in self.checkpoint["versions_seen"].items():
            if START in seen and name != "__interrupt__":
                return str(name)
        found = (_NODE_IN_PATH.search(task.path) for task in self.tasks.values())
        return next((match[1] for match in found if match), START)

    def _plan(self, inside: list[tuple[str, str]]) -> list[Due]:
        frontier, steered = self.frontier, targets_in(self.command)
        sent = [send[0] for send in frontier.get("sends", ())]
        sent += [target.node for target in steered if isinstance(target, Send)]
        pushed = [
            Due(name, i, self._id(name, PUSH, str(i)), f"~{PUSH}, {i:010}, {0:010}")
            for i, name in enumerate(sent)
        ]
        # A node's id depends on all of its joins, and a checkpoint names only those that have
        # been reached. So trust an id that the task has left behind, if there is one.
        known = {f"~{PULL}, {name}": id for name, id in inside if id not in {t.id for t in pushed}}
        known |= {task.path: id for id, task in self.tasks.items()}
        triggers = {frontier["start"][0]: [START]} if "start" in frontier else {}
        for name in sorted({*frontier.get("nodes", ()), *(t for t in steered if type(t) is str)}):
            joins = (k for k in self.checkpoint["channel_versions"] if k.startswith(_JOIN))
            triggers[name] = [_BRANCH + name, *sorted(k for k in joins if k.endswith(f":{name}"))]
        pulled = []
        for name, channels in triggers.items():
            path = f"~{PULL}, {name}"
            pulled.append(Due(name, None, known.get(path) or self._id(name, PULL, *channels), path))
        return pulled + pushed

    def _id(self, name: str, *more: str) -> str:
        step = str(self.header.metadata.get("step", -1) + 1)
        text = "".join((self.ns_of(name), step, name, *more))
        return str(UUID(xxh3_128_hexdigest(UUID(self.header.id).bytes + text.encode())))
