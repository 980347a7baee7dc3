from functools import reduce
from uuid import UUID, uuid5

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
)

from surestep._messages import (
    REMOVE_ALL_MESSAGES,
    Message,
    add_messages,
    give_ids,
    input_message_id,
    is_message,
)

RUN = UUID(int=7)
as_openai = add_messages(format="langchain-openai")
quick = settings(derandomize=True, deadline=None, max_examples=200, database=None)

ids = st.sampled_from("abcd")
said = st.builds(AIMessage, st.sampled_from("xyz"), id=ids)
removal = ids.map(RemoveMessage)
wipe = st.just(RemoveMessage(id=REMOVE_ALL_MESSAGES))


def outcome(function, *args):
    try:
        return function(*args)
    except ValueError as error:
        return str(error)


@quick
@given(st.lists(said, max_size=6), st.lists(said | removal, max_size=5))
def test_a_merge_gives_what_langgraph_gives(left, right):
    oracle = pytest.importorskip("langgraph.graph.message")
    assert outcome(add_messages, left, right) == outcome(oracle.add_messages, left, right)


@quick
@given(
    st.lists(said, max_size=6), st.lists(st.lists(said | removal | wipe, max_size=3), max_size=5)
)
def test_folding_equals_reducing_and_leaves_its_input_alone(current, updates):
    before = list(current)
    assert outcome(add_messages.fold, current, updates) == outcome(
        reduce, add_messages, updates, current
    )
    assert current == before


def test_folding_reads_each_message_a_bounded_number_of_times():
    reads = 0

    class Counted(AIMessage):
        def __getattribute__(self, name):
            nonlocal reads
            reads += name == "id"
            return super().__getattribute__(name)

    updates = []
    for n in range(1, 1001):
        updates += [Counted("a", id=str(n)), Counted("b", id=str(n)), RemoveMessage(id=str(n - 1))]
    assert [m.id for m in add_messages.fold([Counted("", id="0")], updates)] == ["1000"]
    assert reads < 10 * len(updates)


@pytest.mark.parametrize("reducer", [add_messages, as_openai])
def test_untouched_messages_stay_the_same_objects(reducer):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    current = reducer([], ["a", HumanMessage([image]), "c"])
    merged = reducer.fold(current, [RemoveMessage(id=current[2].id), "d"])
    assert [m is old for m, old in zip(merged, current)] == [True, True, False]


def test_everything_that_stands_for_a_message_becomes_one_with_an_id():
    likes = [
        "a",
        ("assistant", "b"),
        {"role": "user", "content": "c"},
        AIMessageChunk("d", id=None),
        HumanMessage("e", id=None),
        Message("f", type="ai"),
    ]
    for merged in (add_messages(likes, []), add_messages([], likes)):
        assert [type(m) for m in merged] == [HumanMessage, AIMessage] * 3
        assert "".join(m.content for m in merged) == "abcdef"
        assert {UUID(m.id).version for m in merged} == {4}


def test_a_tuple_is_a_pair_or_several_messages():
    assert [m.content for m in add_messages([], ("user", "a"))] == ["a"]
    assert [m.content for m in add_messages([], (AIMessage("a"), "b"))] == ["a", "b"]


def test_messages_after_remove_all_are_merged_as_usual():
    update = [
        AIMessage("early"),
        RemoveMessage(id=REMOVE_ALL_MESSAGES),
        AIMessage("draft", id="summary"),
        AIMessage("aside", id="aside"),
        AIMessage("final", id="summary"),
        RemoveMessage(id="aside"),
        RemoveMessage(id="old"),
    ]
    assert add_messages([AIMessage("old", id="old")], update) == [AIMessage("final", id="summary")]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="Only received: 'left'"):
        add_messages([])
    with pytest.raises(ValueError, match="Unrecognized format='xml'"):
        add_messages(format="xml")


def test_the_openai_format_keeps_ids_and_gives_the_same_ones_on_a_replay():
    results = [{"type": "tool_result", "tool_use_id": n, "content": n} for n in "12"]
    update = HumanMessage(results, id="m")
    merged = as_openai([AIMessage([{"type": "text", "text": "hi"}], id="old")], update)
    assert merged == [
        AIMessage("hi", id="old"),
        ToolMessage("1", tool_call_id="1", id="m"),
        ToolMessage("2", tool_call_id="2", id="m-1"),
    ]
    assert as_openai(merged, update) == merged
    assert as_openai is add_messages(format="langchain-openai")


def test_preparing_fixes_every_id_and_keeps_dicts_as_dicts():
    written, message = {"role": "user", "content": "a"}, AIMessage("b", id=None)
    prepared = add_messages.prepare([written, message, "c", ("user", "d"), AIMessage("", id="")])
    assert prepared[0] == {**written, "id": prepared[0]["id"]}
    assert "id" not in written
    assert prepared[1] is message
    assert [is_message(item) for item in prepared] == [False, True, True, True, True]
    assert add_messages([], prepared) == add_messages([], prepared)
    assert prepared[4].id == ""


def test_a_dumped_message_keeps_or_gets_its_id():
    dumps = [AIMessage("a", id=id).to_json() for id in ("kept", None)]
    prepared = add_messages.prepare(dumps, (RUN, "chat"))
    assert [m.id for m in add_messages([], prepared)] == ["kept", input_message_id(RUN, "chat", 1)]


def test_a_seed_derives_ids_from_the_run_and_the_position():
    update = ["a", {"role": "user", "content": "b", "id": "kept"}, HumanMessage("c", id="")]
    merged = add_messages([], add_messages.prepare(update, (RUN, "chat")))
    expected = [str(uuid5(RUN, "input:chat:0")), "kept", input_message_id(str(RUN), "chat", 2)]
    assert [m.id for m in merged] == expected


def test_preparing_refuses_what_is_no_message():
    with pytest.raises(ValueError, match="must contain 'role' and 'content'"):
        add_messages.prepare([{"content": "a"}])


def test_give_ids_touches_only_message_objects():
    update = (HumanMessage("a", id=None), {"role": "user", "content": "b"}, "c")
    assert give_ids(update) is update
    assert update[0].id
    assert update[1:] == ({"role": "user", "content": "b"}, "c")
    assert give_ids(AIMessage("a", id=None)).id
