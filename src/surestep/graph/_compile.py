"""Checks a builder, and works out its topology."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from surestep._core.action import Action
from surestep._core.records import PUSH
from surestep._core.schema import ROOT
from surestep._core.topology import Join, Node, Router, Topology
from surestep._core.view import View
from surestep._engine.tasks.policies import sync_timeout_error
from surestep._keys import INTERRUPT
from surestep.constants import END, START
from surestep.graph._specs import Builder, make_action
from surestep.pregel._node import PregelNode

_DEFAULT_HANDLER = "__default_error_handler__"


def check(builder: Builder) -> None:
    nodes = builder.nodes
    edges = [*builder.edges, *((s, end) for starts, end in builder.waiting_edges for s in starts)]
    sources = {start for start, _ in edges} | builder.branches.keys()
    if unknown := sources - nodes.keys() - {START}:
        raise ValueError(f"Found edge starting at unknown node '{min(unknown)}'. {_add(unknown)}")
    if START not in sources:
        raise ValueError(
            "Graph must have an entrypoint: add at least one edge from START to another node"
        )
    for source, branches in builder.branches.items():
        for name, branch in branches.items():
            for end in (branch.ends or {}).values():
                if end not in nodes and end != END:
                    raise ValueError(
                        f"At '{source}' node, '{name}' branch found unknown target '{end}'. "
                        "Add the node, or give a path map that leads to one or to END."
                    )
    targets = {end for _, end in edges} | {end for spec in nodes.values() for end in spec.ends}
    if unknown := targets - nodes.keys() - {END}:
        raise ValueError(f"Found edge ending at unknown node `{min(unknown)}`. {_add(unknown)}")


def _add(unknown: set[str]) -> str:
    quoted = min(unknown) in ("START", "END")
    return "Use the constant, without quotes." if quoted else "Add the node."


def build_topology(builder: Builder) -> Topology:
    channels = dict(builder.channels)
    views = {schema: View.of(channels, read) for schema, read in builder.read_schemas.items()}
    successors: dict[str, list[str]] = defaultdict(list)
    joins: dict[str, list[Join]] = defaultdict(list)
    triggers: dict[str, list[str]] = defaultdict(list)
    for start, end in builder.edges:
        if end != END:
            successors[start].append(end)
    for starts, end in sorted(builder.waiting_edges):
        if end != END:
            join = Join(frozenset(starts), end, f"join:{'+'.join(starts)}:{end}")
            triggers[end].append(join.name)
            for start in join.sources:
                joins[start].append(join)

    def edges_of(name: str, schema: Any) -> dict[str, Any]:
        branches = builder.branches[name].values() if name in builder.branches else ()
        routers = tuple(
            Router(b.action, views[b.input_schema or schema], b.ends, not b.input_schema)
            for b in branches
        )
        return {
            "successors": tuple(sorted(successors.get(name, ()))),
            "joins": tuple(joins.get(name, ())),
            "routers": routers,
        }

    take = Action(START, None, lambda input: input, cannot_block=lambda input: True)
    nodes: dict[str, Node] = {
        START: PregelNode(START, take, triggers=(START,), **edges_of(START, builder.state_schema))
    }
    defaults = builder.node_defaults
    default_policies = defaults.given()
    for name, spec in builder.nodes.items():
        own, view, handler = spec.policies, views[spec.input_schema], None
        policies = default_policies | own.given()
        if "timeout" in policies and not spec.action.afunc:
            raise sync_timeout_error(name)
        if function := policies.get("error_handler"):
            label = f"__error_handler__{name}" if own.error_handler else _DEFAULT_HANDLER
            if label in builder.nodes:
                raise ValueError(f"Node name `{label}` is needed for an error handler. Rename it.")
            action = make_action(function, label)
            limit = defaults.timeout if action.afunc else None
            handler = PregelNode(
                label,
                action,
                view,
                triggers=(PUSH,),
                retry_policy=defaults.retry_policy,
                timeout=limit,
            )
        nodes[name] = PregelNode(
            name,
            spec.action,
            view,
            triggers=(f"branch:to:{name}", *sorted(triggers.get(name, ()))),
            metadata=spec.metadata,
            trace_policy=spec.trace_policy,
            handler=handler,
            **policies,
            **edges_of(name, spec.input_schema),
        )
    schemas = builder.read_schemas
    return Topology(
        channels,
        nodes,
        entry=START,
        input=views[builder.input_schema],
        output=views[builder.output_schema],
        shown=View(channels, ROOT if ROOT in channels else channels),
        deferred=frozenset(name for name, spec in builder.nodes.items() if spec.defer),
        aliases={alias: key for read in schemas.values() for alias, key in read.aliases.items()},
        unstored=frozenset([*builder.managed, INTERRUPT, "is_last_step", "remaining_steps"]),
        types=(*schemas, *(spec.annotation for spec in builder.nodes.values() if spec.annotation)),
    )
