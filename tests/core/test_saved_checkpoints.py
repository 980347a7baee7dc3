"""Stored checkpoints as states, also when another graph or another library stored them."""

import pytest

from surestep._core.checkpoints import Saved, dump_state
from surestep._core.lineage import NO_LINEAGE
from surestep._core.records import caller_id
from surestep._core.step import State
from surestep._core.unreadable import Unreadable
from surestep.checkpoint.base import CheckpointTuple
from surestep.errors import SerializationError, StorageError
from tests.support.graphs import logs, parallel, thread

LOST = Unreadable(SerializationError("Its class is gone."))


def saved(values=(), *, writes=(), metadata=(), **fields):
    checkpoint = {"id": "1", "channel_values": dict(values), **fields}
    return Saved(CheckpointTuple(thread(), checkpoint, dict(metadata), None, list(writes)))


def joining(*joins, defer=False):
    """Return a graph in which each join is given as its sources and its target, as in "ab>z"."""
    builder = parallel(**{name: logs(name) for name in "abcy"})
    builder.add_node("z", logs("z"), defer=defer)
    for join in joins:
        sources, target = join.split(">")
        builder.add_edge(list(sources), target)
    return builder.compile().topology


def test_checkpoint_with_no_namespace_or_metadata_is_the_outermost_graphs_first():
    assert (saved().ns, saved().restore(joining()).step) == ("", -1)
    assert saved(metadata={"step": 3}).restore(joining()).step == 3


@pytest.mark.parametrize(
    "fields",
    [{"versions_seen": {"__input__": {}}}, {"channel_versions": {"log": 1, "branch:to:a": 1}}],
)
def test_checkpoint_of_langgraphs_is_refused_with_the_way_out(fields):
    with pytest.raises(StorageError) as raised:
        saved(**fields)
    assert str(raised.value) == (
        "Thread 't' was written by LangGraph. Copy SQLite or Postgres threads with "
        "`surestep migrate`. On any other database, finish it under LangGraph and use a new "
        "thread_id."
    )


@pytest.mark.parametrize(
    ("source", "is_edit"), [("update", True), ("fork", True), ("input", False), ("loop", False)]
)
def test_edits_are_the_checkpoints_that_no_step_or_input_made(source, is_edit):
    assert saved(metadata={"source": source}).is_edit is is_edit


@pytest.mark.parametrize(
    ("frontier", "is_over"),
    [
        ({"start": ["__start__", {}]}, False),
        ({"nodes": ["a"]}, False),
        ({"sends": [["a", 1]]}, False),
        ({"joins": {"join:a+b:z": ["a"]}, "caller": "call"}, True),
    ],
)
def test_run_is_over_when_no_task_is_due(frontier, is_over):
    assert saved({"__next__": frontier}).is_over is is_over


@pytest.mark.parametrize(
    "checkpoint",
    [
        {"values": {"__next__": LOST}},
        {"values": {"__wrote__": LOST}},
        *(
            {"writes": [("task", key, LOST)]}
            for key in ("log", "__return__", "__route__", "__interrupt__", "__resume__", "__note__")
        ),
    ],
)
def test_step_cannot_go_on_without_any_of_its_parts(checkpoint):
    with pytest.raises(SerializationError, match="Its class is gone"):
        saved(**checkpoint).check_step(joining())


def test_unreadable_write_to_a_removed_key_is_no_obstacle():
    saved(writes=[("task", "removed", LOST)]).check_step(joining())


def test_unreadable_command_is_left_out_of_the_state():
    writes = [(caller_id(1), "value", LOST), (caller_id(2), "log", ["kept"])]
    assert saved({"value": 0}, writes=writes).restore(joining()).values == {
        "log": ["kept"],
        "value": 0,
    }


def test_due_task_has_a_result_only_if_all_of_it_can_be_read():
    topology, values = joining(), {"__next__": {"nodes": ["a"], "sends": [["b", 1], ["b", 2]]}}
    writes = [
        (NO_LINEAGE.task_id("1", "a", None), "log", LOST),
        (NO_LINEAGE.task_id("1", "b", 1), "log", ["b"]),
    ]
    checkpoint = saved(values, writes=writes)
    due = checkpoint.due(topology, checkpoint.restore(topology))
    assert [(task.name, task.position, task.outcome and task.outcome.writes) for task in due] == [
        ("a", None, None),
        ("b", 0, None),
        ("b", 1, [("log", ["b"])]),
    ]


def redeployed(topology, joins, **frontier):
    """Return what a paused step is waiting for, when ``topology`` takes it over."""
    state = saved({"__next__": {"nodes": ["c"], "joins": joins, **frontier}}).restore(topology)
    fields = "nodes", "joins", "changed_joins", "joined", "deferred"
    return {field: value for field in fields if (value := getattr(state, field))}


def test_reordered_join_is_the_same_join():
    assert redeployed(joining("ba>z", "bc>z"), {"join:a+b:z": ["a"]}) == {
        "nodes": ["c"],
        "joins": {"join:b+a:z": {"a"}},
    }


def test_changed_join_counts_its_arrivals_and_is_watched_until_its_target_runs():
    assert redeployed(joining("ab>y", "ac>z", "bc>z"), {"join:a+b:z": ["b"]}) == {
        "nodes": ["c"],
        "joins": {"join:b+c:z": {"b"}},
        "changed_joins": {"join:a+b:z": {"b"}},
    }


def test_joins_that_are_made_one_pool_their_arrivals():
    state = redeployed(joining("abc>z"), {"join:a+c:z": ["a"], "join:b+c:z": ["b"]})
    assert state["joins"] == {"join:a+b+c:z": {"a", "b"}}


def test_join_that_loses_its_last_missing_source_fires():
    state = redeployed(joining("ab>z"), {"join:a+b+c:z": ["a", "b"]}, joined=["c"])
    assert state == {"nodes": ["c", "z"], "joined": {"c", "z"}}


def test_join_that_fires_for_a_deferred_node_stays_complete_until_it_is_released():
    assert redeployed(joining("ab>z", defer=True), {"join:a+b+c:z": ["a", "b"]}) == {
        "nodes": ["c"],
        "joins": {"join:a+b:z": {"a", "b"}},
        "joined": {"z"},
        "deferred": {"z"},
    }


def test_join_whose_target_is_removed_is_forgotten():
    assert redeployed(joining(), {"join:a+b:removed": ["a"]}) == {"nodes": ["c"]}


def test_changed_join_whose_target_is_already_waiting_is_not_watched():
    topology = joining("cy>z", defer=True)
    state = redeployed(topology, {"join:a+b:z": ["a", "b"]}, deferred=["z"])
    assert state == {"nodes": ["c"], "deferred": {"z"}}


@pytest.mark.parametrize(
    ("joins", "state", "frontier"),
    [
        ([], State({}, nodes=["a"]), {"nodes": ["a"]}),
        (["ab>z"], State({}, nodes=["a"]), {"nodes": ["a"], "joins": {"join:a+b:z": []}}),
        (
            ["ab>z", "bc>z"],
            State({}, joins={"join:a+b:z": frozenset("a")}),
            {"joins": {"join:a+b:z": ["a"]}},
        ),
    ],
)
def test_joins_that_have_heard_from_nobody_are_stored_only_while_work_is_due(
    joins, state, frontier
):
    assert dump_state(joining(*joins), state, NO_LINEAGE, {}) == {"__next__": frontier}
