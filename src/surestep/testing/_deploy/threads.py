"""Walks the checkpoints of one stored thread at a time, through the saver protocol."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import attrs

from surestep._core.checkpoints import Saved
from surestep._engine.program import Program, without_ids
from surestep._storage.serializer.base import expected_types
from surestep.constants import CONF, START
from surestep.errors import SerializationError, StorageError
from surestep.testing._code import graphs_within, parts_of
from surestep.testing._deploy.problems import Problem
from surestep.testing._deploy.replaying import Replayer
from surestep.testing._deploy.resuming import problems_of


@attrs.define
class Report:
    thread_id: str
    graph_id: str | None = None
    status: str = "unreadable"
    """Or "paused", "unfinished" or "finished"."""
    problems: dict[str, Problem] = attrs.Factory(dict)
    """The first for each reason."""

    def add(self, problem: Problem, ns: str = "") -> None:
        reason = f"Inside {_path(ns)!r}: {problem.reason}" if ns else problem.reason
        self.problems.setdefault(reason, problem._replace(reason=reason))


@attrs.define
class Checker:
    saver: Any
    graphs: Mapping[str | None, Program]
    """By ``graph_id``, or else one graph under None, for all threads."""
    replayer: Replayer | None
    """None if history is not to be checked."""
    is_wanted: Callable[[dict[str, Any]], bool]
    """Tells by a thread's metadata whether to check it."""
    _types: tuple[Any, ...] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        graphs = [inner for graph in self.graphs.values() for inner in graphs_within(graph)]
        self._types = tuple(kind for graph in graphs for kind in graph.topology.types)

    def check(self, thread_id: str) -> Report | None:
        """Returns None for a thread that is not wanted, or that has been deleted meanwhile."""
        report, token = Report(thread_id), expected_types.set(self._types)
        try:
            return report if self._walk(report) else None
        except SerializationError as error:
            report.add(Problem("stuck", "Its checkpoints cannot be loaded.", str(error)))
        except StorageError as error:
            if repr(thread_id) not in str(error):  # The database has failed, and not this thread.
                raise
            report.add(Problem("stuck", "It is not stored as surestep needs it.", str(error)))
        finally:
            expected_types.reset(token)
        return report

    def _walk(self, report: Report) -> bool:
        head: Saved | None = None
        seen: set[str] = set()
        inner_heads: list[Saved] = []
        children: dict[str, Saved] = {}
        """For each namespace, the oldest checkpoint so far on the way to its newest."""
        for saved in map(Saved, self.saver.list({CONF: {"thread_id": report.thread_id}})):
            ns, child = saved.ns, children.get(saved.ns)
            if ns in seen and not (child and child.parent_id == saved.id):
                continue
            if ns not in seen and not ns:
                head = saved
                if not self.is_wanted(saved.metadata):
                    return False
            elif ns not in seen and not saved.is_over:
                inner_heads.append(saved)
            seen.add(ns)
            children.pop(ns, None)
            if saved.parent_id:
                children[ns] = saved
            if child and self.replayer and child.metadata.get("source") == "loop":
                graph = self._graph_of(child)
                if graph and graph.topology.entry == START:
                    for problem in self.replayer.replay(graph.topology, saved, child):
                        report.add(problem, ns)
            # The subgraphs that are under way began after the step that is due.
            if (
                head
                and not self.replayer
                and (head.is_over or saved.id <= (head.lineage.seed or head.id))
            ):
                break
        if head:
            self._check_heads(report, head, inner_heads)
        return head is not None

    def _check_heads(self, report: Report, head: Saved, inner_heads: list[Saved]) -> None:
        is_paused = head.progress.waiting_ids()
        report.status = "finished" if head.is_over else "paused" if is_paused else "unfinished"
        report.graph_id = head.metadata.get("graph_id")
        if self._graph_of(head) is None:
            if report.graph_id is None:
                report.add(Problem("unchecked", "Its metadata has no graph_id to name its graph."))
            else:
                report.add(Problem("stuck", f"The project has no graph {report.graph_id!r}."))
            return
        steps = () if head.is_over else (head.id, head.lineage.seed)
        for saved in (head, *(it for it in inner_heads if it.parents.get("") in steps)):
            if graph := self._graph_of(saved):
                for problem in problems_of(graph.topology, saved):
                    report.add(problem, saved.ns)
            else:
                reason = "It waits in a graph that cannot be found from the code of this node."
                report.add(Problem("unchecked", reason), saved.ns)

    def _graph_of(self, saved: Saved) -> Program | None:
        graph = self.graphs.get(None) or self.graphs.get(saved.metadata.get("graph_id"))
        return graph and _graph_at(graph, _path(saved.ns))


def _path(ns: str) -> str:
    """Turn a namespace into the names of its nodes, without ids and the numbers of calls."""
    names = without_ids(ns).split("|")
    return "|".join(name for name in names if not name.replace(".", "").isdigit())


@lru_cache(1024)
def _graph_at(graph: Program, path: str) -> Program | None:
    """Return the subgraph at a path, unless a node on the way may call any of several."""
    for name in path.split("|") if path else ():
        node = graph.topology.nodes.get(name)
        inner = [it for it in parts_of(node and node.action.source) if isinstance(it, Program)]
        if len(inner) != 1:
            return None
        [graph] = inner
    return graph
