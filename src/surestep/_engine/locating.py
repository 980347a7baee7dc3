"""Finds the checkpoint that a run, or a subgraph's run, starts from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from surestep._core.records import Progress, load_progress, load_state
from surestep._engine.config import address
from surestep._engine.program import graph_at
from surestep._engine.storage import ask, expecting
from surestep.checkpoint.base import CheckpointTuple
from surestep.checkpoint.base.id import new_id
from surestep.checkpoint.serde.types import FRONTIER
from surestep.constants import CONF
from surestep.types import Interrupt

if TYPE_CHECKING:
    from surestep._engine.run import Run


async def find(run: Run, checkpoint_id: str | None) -> tuple[CheckpointTuple | None, bool]:
    """Return a checkpoint, by default the newest, and whether it is the newest."""
    assert run.journal
    storage, ns = run.journal.storage, run.journal.ns
    head = await storage.load(run.scheduler, run.topology, ns)
    if checkpoint_id is None or (head and head.checkpoint["id"] == checkpoint_id):
        return head, True
    saved = await storage.load(run.scheduler, run.topology, ns, checkpoint_id)
    if saved is None:
        raise ValueError(
            f"Thread {run.thread_id!r} has no checkpoint {checkpoint_id!r}. Take one from "
            "get_state_history, or leave checkpoint_id out to use the newest."
        )
    return saved, False


def adopt(run: Run, saved: CheckpointTuple, *, is_head: bool) -> Progress:
    """Make ``saved`` the run's state."""
    assert run.journal
    run.state, progress = load_state(run.topology, saved)
    run.journal.continue_from(saved, run.state)
    if not is_head:
        leave_branch(run)
    return progress


def leave_branch(run: Run) -> None:
    """Hide from subgraphs that remember whatever they have learnt since this checkpoint."""
    if (
        run.journal
        and not run.journal.ns
        and not (run.state.gaps and run.state.gaps[-1][0] == run.state.id)
    ):
        # To redo the step of a copy is also to leave what the copy had kept of that step.
        ns, seed = run.resumption.redone or ("", run.state.seed)
        gaps = [
            [low, high, {at: id for at, id in pins.items() if _depth(at) <= _depth(ns)}]
            if seed and pins.get(ns, "") >= seed
            else [low, high, pins]
            for low, high, pins in run.state.gaps
        ]
        pins = {**run.resumption.pins, "": run.state.id}
        run.state.gaps = [*gaps, [run.state.id, new_id(), pins]]


async def locate(run: Run) -> tuple[CheckpointTuple | None, bool, bool]:
    """Return the checkpoint to start from, whether it is the newest, and whether it was named."""
    assert run.journal
    parent, journal = run.parent, run.journal
    if parent is None:
        if not run.config[CONF].get("checkpoint_id"):
            return await journal.storage.load(run.scheduler, run.topology, journal.ns), True, False
        await _read_pins(run)
    pin = run.resumption.pins.pop(journal.ns, None)
    remembers = run.graph.checkpointer is True
    if parent is None or pin:
        return *await find(run, pin), pin is not None
    if not (remembers or parent.revisit):
        return None, True, False
    head, _ = await find(run, None)
    if head is None:
        return None, True, False

    async def newest(test: Any) -> CheckpointTuple | None:
        if test(head):
            return head
        return await journal.storage.older(run.scheduler, run.topology, journal.ns, test)

    def on_this_branch(saved: CheckpointTuple) -> bool:
        return not any(_is_left_behind(saved, *gap) for gap in run.root.state.gaps)

    saved = None
    if rewound := run.resumption.rewound:
        saved = await newest(lambda saved: not rewound.isdisjoint(i.id for i in asked_at(saved)))
    if saved is None and parent.revisit:
        # This call's checkpoints are all younger than the step that made the call.
        saved = await newest(
            lambda s: _caller(s) == run.call_id or s.checkpoint["id"] < parent.anchor
        )
        if saved and _caller(saved) != run.call_id:
            saved = None
        elif saved and parent.attempt > 1 and not remembers and _is_over(saved):
            return None, True, False  # the attempt may have failed for what this call returned
    if saved is None and remembers:
        saved = await newest(on_this_branch)
    # A call that another has overtaken continues as it is. But an old question needs a copy, and
    # so does what a subgraph should remember from a branch that the thread has left.
    current = saved is None or not remembers or on_this_branch(saved)
    return saved, current and (saved is head or not rewound), False


def _is_left_behind(saved: CheckpointTuple, low: str, high: str, pins: dict[str, str]) -> bool:
    """Going back into a subgraph keeps what its step had done before that, or beside it."""
    id, parents = saved.checkpoint["id"], saved.metadata.get("parents", {})
    if not low < id < high:
        return False
    if parents.get("") != low:
        return True
    place = {**parents, saved.config[CONF]["checkpoint_ns"]: id}
    innermost = max(pins, key=_depth)
    return parents.get(innermost) == pins[innermost] or any(
        place.get(ns, pin) > pin for ns, pin in pins.items()
    )


def _depth(ns: str) -> int:
    return ns.count("|") + bool(ns)


def _frontier(saved: CheckpointTuple) -> dict[str, Any]:
    return saved.checkpoint["channel_values"].get(FRONTIER) or {}


def _caller(saved: CheckpointTuple) -> Any:
    return _frontier(saved).get("caller")


def _is_over(saved: CheckpointTuple) -> bool:
    return _frontier(saved).keys().isdisjoint(("start", "nodes", "sends"))


def asked_at(saved: CheckpointTuple) -> list[Interrupt[Any]]:
    return [i for record in load_progress(saved).records.values() for i in record.interrupts or ()]


async def _read_pins(run: Run) -> None:
    """Note which checkpoint the config names: in a subgraph, it takes one for each level."""
    assert run.journal
    configurable = run.config[CONF]
    ns, checkpoint_id = configurable.get("checkpoint_ns") or "", configurable["checkpoint_id"]
    parents = {}
    if ns:
        saved = await load_inner(run, ns, checkpoint_id)
        parents = saved.metadata.get("parents", {})
        run.resumption.redone = ns, _frontier(saved).get("seed", "")
    run.resumption.pins = {**parents, ns: checkpoint_id}


async def load_inner(run: Run, ns: str, checkpoint_id: str) -> CheckpointTuple:
    assert run.journal
    storage = run.journal.storage
    with expecting((graph_at(run.graph, ns) or run.graph).topology):
        config = address(storage.thread_id, ns, checkpoint_id)
        saved: CheckpointTuple | None = await ask(run.scheduler, storage.saver, "get_tuple", config)
    if saved is None:
        raise ValueError(f"Thread {run.thread_id!r} has no checkpoint {checkpoint_id!r} in {ns!r}.")
    return saved
