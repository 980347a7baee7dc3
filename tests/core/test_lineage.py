"""How checkpoints are tied to the past. Here their ids are digits, which sort by age."""

import pytest

from surestep._core.lineage import NO_LINEAGE, LeftBranch, Lineage, depth_of

LEFT = (LeftBranch("1", "5", {"": "1"}),)


def test_depth_counts_the_parts_of_a_namespace():
    assert [depth_of(ns) for ns in ("", "a:T", "a:T|b:U", "a|b|c")] == [0, 1, 2, 3]


def test_task_goes_by_its_alias():
    a, b = (NO_LINEAGE.task_id("1", name, None) for name in "ab")
    lineage = Lineage(aliases={a: "migrated"})
    assert [lineage.task_id("1", name, None) for name in "ab"] == ["migrated", b]


def test_child_keeps_the_caller_and_the_left_branches_but_has_tasks_of_its_own():
    lineage = Lineage("1", "call", LEFT, {"derived": "migrated"})
    assert lineage.of_child() == Lineage(caller="call", left=LEFT)


def test_ordinary_steps_share_one_lineage():
    assert NO_LINEAGE.of_child() is NO_LINEAGE


@pytest.mark.parametrize(
    ("lineage", "stored"),
    [
        (NO_LINEAGE, {}),
        (Lineage("1"), {"seed": "1", "caller": "", "gaps": []}),
        (Lineage(left=LEFT), {"seed": "", "caller": "", "gaps": [["1", "5", {"": "1"}]]}),
        (
            Lineage("1", "call", aliases={"derived": "migrated"}),
            {"seed": "1", "caller": "call", "gaps": [], "inherited": {"derived": "migrated"}},
        ),
    ],
)
def test_stored_form(lineage, stored):
    assert lineage.dump() == stored
    assert Lineage.load(stored) == lineage


def test_fields_that_were_not_stored_are_empty():
    assert Lineage.load({"caller": "call"}) == Lineage(caller="call")


def test_going_back_adds_a_branch_once():
    lineage = Lineage(left=LEFT).going_back({"": "6"}, "8", "")
    assert lineage.left == (*LEFT, LeftBranch("6", "8", {"": "6"}))
    assert lineage.going_back({"": "6"}, "9", "") == lineage


DEEP = {"": "1", "a:T": "2", "a:T|b:U": "3"}


@pytest.mark.parametrize(
    ("place", "seed", "kept"),
    [
        ({"": "6"}, "1", {"": "1"}),
        ({"": "6", "a:T": "7"}, "2", {"": "1", "a:T": "2"}),
        ({"": "6"}, "", DEEP),
        ({"": "6"}, "5", DEEP),
        ({"": "6", "other:V": "7"}, "2", DEEP),
    ],
    ids=["outer copy", "inner copy", "no copy", "copy of a later step", "copy in another subgraph"],
)
def test_running_a_copy_again_leaves_the_part_of_its_step_that_it_had_kept(place, seed, kept):
    lineage = Lineage(left=(LeftBranch("1", "5", DEEP),))
    assert lineage.going_back(place, "9", seed).left == (
        LeftBranch("1", "5", kept),
        LeftBranch("6", "9", place),
    )
