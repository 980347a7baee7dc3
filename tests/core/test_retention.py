"""Which checkpoints pruning must keep. Here their ids are digits, which sort by age."""

from surestep._core.lineage import NO_LINEAGE, LeftBranch, Lineage
from surestep._core.retention import Entry, lookback_of, needed


def entry(ns, id, under=None, lineage=NO_LINEAGE):
    parents = {"": under} if under else {}
    return Entry(ns, id, parents, lookback_of({"__next__": lineage.dump()}))


def kept(*entries):
    return sorted({entry.id for entry in needed(reversed(entries))})


def test_lookback_has_all_three_fields_whatever_was_stored():
    assert lookback_of({"__next__": {"seed": "1"}}) == '["1", null, []]'


def test_call_under_way_needs_only_its_newest_checkpoint():
    assert kept(entry("", "1"), entry("a:T", "2", "1"), entry("a:T", "3", "1")) == ["1", "3"]


def test_call_of_a_finished_step_needs_nothing():
    assert kept(entry("", "1"), entry("a:T", "2", "1"), entry("", "3")) == ["3"]


def test_call_in_a_step_that_was_gone_back_to_needs_them_all():
    call = entry("a:T", "2", "1"), entry("a:T", "3", "1")
    assert kept(entry("", "1"), *call, entry("", "4", lineage=Lineage("1"))) == ["2", "3", "4"]


def test_call_is_taken_to_be_under_way_while_its_parent_has_stored_nothing():
    assert kept(entry("a:T", "2", "1"), entry("a:T", "3", "1")) == ["3"]


def test_subgraph_that_remembers_needs_its_newest_and_its_newest_on_the_present_branch():
    went_back = Lineage(left=(LeftBranch("4", "7", {"": "4"}),))
    present = [entry("a", id, "0") for id in "123"]
    left = entry("a", "5", "4"), entry("a", "6", "4")
    assert kept(*present, *left, entry("", "8", lineage=went_back)) == ["3", "6", "8"]


def test_subgraph_that_remembers_needs_all_of_a_step_that_was_left_in_part():
    went_back = Lineage(left=(LeftBranch("1", "5", {"": "1", "a": "2"}),))
    step = [entry("a", id, "1") for id in "234"]
    assert kept(*step, entry("", "6", lineage=went_back)) == ["2", "3", "4", "6"]
