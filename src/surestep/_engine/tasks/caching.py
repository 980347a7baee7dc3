"""Reuses a node's writes for an input that the node has seen before. Routers always run."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

from surestep._core.outcome import Outcome
from surestep._core.records import Record, dump_outcome, load_outcome
from surestep._core.topology import Node
from surestep._engine.saving.protocol import call_saver, expecting
from surestep._engine.tasks.attempt import Attempt
from surestep._engine.tasks.task import Handler
from surestep._keys import ROUTE
from surestep._values.digests import NodeIdentity
from surestep.constants import START


def _identity(node: Node) -> NodeIdentity:
    identity: NodeIdentity = node.action.identity or NodeIdentity(node.action.source)
    node.action.identity = identity
    return identity


def cache_namespace(node: Node) -> tuple[str, ...]:
    return ("__pregel_ns_writes", _identity(node).name, node.name)


async def cached(
    attempt: Attempt, arg: Any, produce: Callable[[Attempt, Any], Awaitable[Outcome]]
) -> Outcome:
    task, scope, cache = attempt.task, attempt.scope, attempt.scope.resources.cache
    node = task.node
    policy = node.cache_policy or scope.graph.cache_policy
    if policy is None or node.name == START or task.quiet or isinstance(task, Handler):
        return await produce(attempt, arg)
    args, kwargs = arg if node.action.spreads else ((arg,), {})
    name = policy.key_func(*args, **kwargs)
    name = name.encode(errors="surrogatepass") if isinstance(name, str) else name
    # The node's code and variables are part of the key, so other code never gets this node's
    # results.
    key = (cache_namespace(node), _identity(node).digest() + hashlib.sha256(name).hexdigest())
    with expecting(scope.topology):
        found = await call_saver(attempt.scheduler, cache, "get", [key])
    if key in found:
        attempt.cached = True
        writes = [(channel, value) for channel, value in found[key] if channel != ROUTE]
        if task.caller:
            return Outcome(node, writes, [])
        return load_outcome(scope.topology, node, Record(writes, dict(found[key]).get(ROUTE)))
    outcome = await produce(attempt, arg)
    # Do not cache a result that used an answer, which was for one question only, or that holds an
    # untracked value.
    if not task.answered and not any(key in scope.topology.untracked for key, _ in outcome.writes):
        stored = list(dump_outcome(scope.topology, node, outcome))
        await call_saver(attempt.scheduler, cache, "set", {key: (stored, policy.ttl)})
    return outcome
