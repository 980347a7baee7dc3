"""What an edit in the page leaves as it was shown stays the object that it is."""

from datetime import date

from surestep.server._inspector.editing import with_types


def test_a_dict_keeps_its_keys_and_their_order():
    live = {"day": date(2020, 1, 2), 1: (1, 2), "gone": 0, "n": 1}
    shown = {"day": "2020-01-02", "1": [1, 2], "gone": 0, "n": 1}
    typed = {"1": [1, 2], "day": "2020-01-02", "new": 3, "n": 2}
    expected = [("day", date(2020, 1, 2)), (1, (1, 2)), ("n", 2), ("new", 3)]
    assert [*with_types(live, shown, typed).items()] == expected
