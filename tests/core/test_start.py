"""Where a run starts from, as a table."""

import pytest

from surestep._core.lineage import NO_LINEAGE, Lineage
from surestep._core.start import Situation, Start, choose_start

TABLE = """
NEW_INPUT  input
NEW_INPUT  input    named
NEW_INPUT  input    named past
NEW_INPUT  input    in_subgraph
NEW_INPUT  input    in_subgraph past
RESUME     input    in_subgraph same_call
RESUME     input    in_subgraph same_call answering
FORK       input    in_subgraph same_call answering past
REPLAY     input    in_subgraph named
REPLAY     input    in_subgraph named past
FORK       input    in_subgraph named past going_deeper
RESUME     input    in_subgraph named is_unused_copy
RESUME     nothing
RESUME     nothing  named is_unused_copy
REPLAY     nothing  named
REPLAY     nothing  named past
REPLAY     nothing  named past is_unused_copy
FORK       nothing  named going_deeper
FORK       nothing  named going_deeper is_unused_copy
FORK       nothing  named going_deeper past
RESUME     command
RESUME     command  named
RESUME     command  named going_deeper
REPLAY     command  named past
REPLAY     command  named in_subgraph
RESUME     command  answering
RESUME     command  answering named
FORK       command  answering named past
"""


@pytest.mark.parametrize("row", TABLE.strip().splitlines(), ids=lambda row: "-".join(row.split()))
def test_start(row):
    expected, given, *facts = row.split()
    flags = {fact: True for fact in facts if fact != "past"}
    situation = Situation(given=given, is_head="past" not in facts, **flags)
    assert choose_start(situation) is Start[expected]


def test_going_back_leaves_what_came_after():
    lineage = NO_LINEAGE.going_back({"": "3"}, "8", "")
    assert [n for n in "123456789" if lineage.has_left("sub", n, {"": "3"})] == list("4567")


def test_going_back_into_a_subgraph_keeps_what_its_step_did_before_and_beside():
    lineage = NO_LINEAGE.going_back({"": "1", "a": "4"}, "9", "")
    assert [n for n in "2345678" if lineage.has_left("a", n, {"": "1"})] == list("5678")
    assert not lineage.has_left("beside", "6", {"": "1"})
    assert lineage.has_left("beside", "8", {"": "7"})
    assert lineage.has_left("a|inner", "5", {"": "1", "a": "4"})


def test_lineage_is_loaded_as_it_was_stored():
    lineage = Lineage(caller="call", aliases={"a": "b"}).going_back({"": "1"}, "5", "").of_copy("1")
    assert Lineage.load(lineage.dump()) == lineage
    assert Lineage.load({"seed": "", "gaps": [["1", "5"]]}).left == lineage.left
