"""What differs between two states."""

import pytest

from surestep._inspection.changes import Change, changes
from surestep._inspection.previews import WIDTH, preview, preview_changes


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": [1, {"b": 2}]}, {"a": [1, {"b": 2}]}, ""),
        ({"a": 1, "b": [1]}, {"a": True, "b": [1.0]}, "a = true; b[0] = 1.0"),
        ({"a": {"b": [0, {"c": 1}]}}, {"a": {"b": [0, {"c": 2}]}}, "a.b[1].c = 2"),
        ({"a": 1}, {"b": None}, "b = null; -a"),
        ({"log": [1, 1]}, {"log": [1, 1, 1]}, "log += [1]"),
        ({"window": [1, 2, 3]}, {"window": [2, 3, 4]}, "window -1; window += [4]"),
        ({"a": [1, 2, 3]}, {"a": [1, 3]}, "a -1"),
        ({}, {"chat": [{"type": "human", "content": "Hi\nthere"}]}, "Hi there"),
    ],
)
def test_the_smallest_part_is_named(before, after, expected):
    assert preview_changes(changes(before, after)) == expected


def test_a_long_text_is_narrowed_to_where_it_changed():
    start, end = "a" * 5000, "z" * 5000
    [change] = changes(f"{start} old {end}", f"{start} newer {end}", "file")
    around = f"…{'a' * 39} {{}} {'z' * 39}…"
    assert change == Change("changed", "file", around.format("old"), around.format("newer"))
    [grown] = changes(start, start + "a")
    assert (grown.before, grown.after) == ("…" + "a" * 40, "…" + "a" * 41)


@pytest.mark.parametrize(
    "value",
    [
        "x" * 10_000,
        list(range(10_000)),
        {"type": ["ai"], "content": 3},
        {"role": "user", "content": [None, 3, {"text": {}}], "tool_calls": [{"name": 1}]},
        {"type": "ai", "content": None, "tool_calls": [{"name": "f", "args": "raw"}]},
        {"__class__": 3},
    ],
)
def test_a_preview_is_one_short_line_whatever_looks_like_a_message(value):
    assert len(preview(value)) <= WIDTH and len(preview([value, value])) <= WIDTH
