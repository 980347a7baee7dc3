"""Values come back equal, of the same type, and as the same bytes when stored again."""

import json
import math
import pickle
import subprocess
import sys
from datetime import UTC
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core import messages

from surestep.checkpoint.serde import loads_plain
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from tests.storage.serializer.samples import (
    ARRAYS,
    CALL,
    VALUES,
    Author,
    Doubled,
    Frozen,
    Holder,
    Label,
    Legacy,
    visited,
)

serde = JsonPlusSerializer()


def again(value):
    return serde.loads_typed(serde.dumps_typed(value))


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_as_it_was(value):
    stored = serde.dumps_typed(value)
    restored = serde.loads_typed(stored)
    assert (type(restored), restored, repr(restored)) == (type(value), value, repr(value))
    assert serde.dumps_typed(restored) == stored
    json.dumps(loads_plain(stored), allow_nan=False)


@pytest.mark.parametrize("value", ARRAYS, ids=lambda value: str(value.dtype))
def test_an_array_keeps_its_dtype_and_shape(value):
    restored = again(value)
    assert (restored.dtype, restored.shape) == (value.dtype, value.shape)
    assert (restored == value).all()
    assert restored.flags.writeable


def test_another_process_reads_and_writes_the_same_bytes():
    stored = [serde.dumps_typed(value) for value in (*VALUES, *ARRAYS, set("abcdefgh"))]
    program = f"""
import importlib.util, pickle, sys
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
spec = importlib.util.spec_from_file_location({__name__!r}, {__file__!r})
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
serde = JsonPlusSerializer()
stored = pickle.load(sys.stdin.buffer)
pickle.dump([serde.dumps_typed(value) for value in serde.loads_many(stored)], sys.stdout.buffer)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(stored), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert pickle.loads(done.stdout) == stored


def test_nan_and_very_long_numbers_survive():
    nan, decimal, long = again([math.nan, Decimal("NaN"), 7**20_000])
    assert math.isnan(nan)
    assert decimal.is_nan()
    assert long == 7**20_000


def test_a_model_remembers_which_fields_were_set():
    for model in (Author(fullName="N", mood=1), visited()):
        assert again(model).model_fields_set == model.model_fields_set
    assert again(Legacy(name="a")).dict(exclude_unset=True) == {"name": "a"}


def test_attributes_that_are_not_fields_are_kept():
    assert again(Doubled(2, 3)).note == "times 3"


def test_reading_a_cached_property_does_not_change_the_bytes():
    holder = Holder(1)
    before = serde.dumps_typed(holder)
    assert holder.costly
    assert serde.dumps_typed(holder) == before


def test_restored_messages_share_nothing():
    first, second = again([messages.AIMessage("a"), messages.AIMessage("b")])
    first.tool_calls.append(CALL)
    first.additional_kwargs["a"] = first.extra = 1
    assert second == messages.AIMessage("b", id=second.id)


def test_an_exception_comes_back_as_its_repr():
    assert again({"error": KeyError("k")}) == {"error": "KeyError('k')"}


def test_a_messages_text_comes_back_as_a_plain_string():
    restored = again(messages.AIMessage("hi").text)
    assert (type(restored), restored) == (str, "hi")


hashable = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(exclude_categories=()))
    | st.sampled_from(["$", "v", "tuple", "class"])
    | st.binary()
    | st.datetimes(timezones=st.sampled_from([None, UTC])),
    lambda inner: st.tuples(inner, inner) | st.builds(Frozen, inner),
    max_leaves=4,
)
anything = st.recursive(
    hashable,
    lambda inner: st.lists(inner) | st.dictionaries(hashable, inner) | st.builds(Holder, inner),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(anything, max_size=3))
def test_any_list_survives_whole_or_item_by_item(values):
    items = [serde.dumps_typed(value) for value in values]
    whole = serde.dumps_typed(values)
    assert repr(serde.loads_typed(whole)) == repr(serde.loads_many(items)) == repr(values)


def test_a_long_list_keeps_a_key_that_only_equals_a_string():
    [*_, last] = again([*({"a": n} for n in range(20)), {Label("a"): 0}])
    assert [type(key) for key in last] == [Label]


def test_a_long_list_keeps_what_an_instances_dict_holds():
    holders = [Holder((n,)) for n in range(20)]
    assert again([vars(holder) for holder in holders])[0] == {"item": (0,)}


json_like = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["a", 2**1024, (), Label("b")]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b", "$", 1, Label("c")]), inner, max_size=2)
        | st.just([0.5] * 16)
    ),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(json_like)
def test_a_long_list_is_written_as_its_items_are(item):
    items = [*({"c": n} for n in range(20)), item]
    texts = [serde.dumps_typed(each)[1] for each in items]
    assert serde.dumps_typed(items)[1] == b"[%b]" % b",".join(texts)
