import numpy as np
import pytest

from surestep._storage.deltas.sizing import SMALL, is_small, weigh


def test_the_shortcut_for_one_name_agrees_with_weighing():
    values = [{"key": ["x" * length]} for length in range(SMALL + 1)]
    assert [is_small(value) for value in values] == [weigh(value) < SMALL for value in values]


@pytest.mark.parametrize("value", [{"a": [np.str_("b")]}, {np.str_("a"): ["b"]}, {"a": {"b"}}])
def test_what_only_looks_like_a_name_is_not_small(value):
    assert not is_small(value)
