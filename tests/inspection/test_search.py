"""What a search finds in a thread, and where it says that is."""

import pytest

from surestep._inspection.search import search, terms_of
from surestep._inspection.steps import Step

ID = "0b1e1042-7c1d-4a52-9a60-5d1f3c2b7e88"
CALL = {"name": "find_order", "args": {"number": 17}, "id": "call_abc", "type": "tool_call"}
VALUES = {
    "messages": [
        {"type": "human", "content": "Is x=1 the\nAnswer?", "id": "hidden"},
        {"type": "ai", "content": "", "tool_calls": [CALL], "response_metadata": {"model": "gpt"}},
    ],
    "files": {"notes.txt": {"__class__": "shop.File", "is_open": True}},
}
METADATA = {"source": "loop", "run_id": "r-1", "user": "ana maria", "tier": 2}


@pytest.mark.parametrize(
    ("query", "places"),
    [
        *((hidden, None) for hidden in ("human", "hidden", "call_abc", "gpt", "shop", "loop")),
        ("1042", None),
        ("0b1e10", ["id"]),
        ("x=1", ["messages[0]"]),
        ('"the answer"', ["messages[0]"]),
        ('"answer the"', None),
        ('answer "the', ["messages[0]", "messages[0]"]),
        ("notes.txt", ["key in files"]),
        ("find_order number=17", ["messages[1]", "messages[1].find_order.number"]),
        ("is_open=true", ["files.notes.txt.is_open"]),
        (
            'tier=2 user="ana maria" run_id=r-1',
            [f"metadata.{k}" for k in ("tier", "user", "run_id")],
        ),
        ("user=ana", None),
        ("maria absent", None),
        ("( [ \\", None),
    ],
)
def test_only_what_can_be_seen_is_found(query, places):
    matches = search(terms_of(query), ID, METADATA, Step("", None, {}, VALUES), None)
    assert (matches and [match["place"] for match in matches]) == places
