"""Each kind of stop, made by real LangGraph and continued by surestep."""

import operator
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage

from surestep.migrate import migrate

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    note: str


def api(engine):
    names = {}
    for module in ("types", "graph", "func", "channels", "prebuilt"):
        loaded = import_module(f"{engine}.{module}")
        names |= {name: value for name, value in vars(loaded).items() if name in loaded.__all__}
    return SimpleNamespace(**names)


def line(lg, *nodes, schema=State):
    return lg.StateGraph(schema).add_sequence(nodes).add_edge(lg.START, nodes[0][0])


def logs(text):
    return lambda state: {"log": [text]}


def asks(lg, *questions):
    return lambda state: {"log": [lg.interrupt(question) for question in questions]}


@pytest.fixture
def switch(databases):
    """Run ``begin(lg, graph)`` on LangGraph, migrate, and return surestep's names and graph."""

    def switch(build, begin, *, refused=None):
        source, target = databases.new(), databases.new()
        lg = api("langgraph")
        switch.theirs = build(lg, databases.saver("langgraph", source))
        begin(lg, switch.theirs)
        [(result, _)] = migrate(source, target)
        assert result.status == ("left behind" if refused else "copied"), result.reason
        assert (refused or "") in result.reason
        ours = api("surestep")
        return ours, build(ours, databases.saver("surestep", target))

    return switch


def start(lg, graph):
    graph.invoke({"log": ["in"]}, CONFIG)


def test_a_half_answered_node_keeps_its_answers_and_the_id_of_its_question(switch):
    def begin(lg, graph):
        start(lg, graph)
        graph.invoke(lg.Command(resume="one", update={"note": "steered"}), CONFIG)

    lg, graph = switch(lambda lg, saver: line(lg, ("a", asks(lg, 1, 2, 3))).compile(saver), begin)
    [question] = switch.theirs.get_state(CONFIG).interrupts

    assert [i.id for i in graph.invoke(None, CONFIG)["__interrupt__"]] == [question.id]
    [third] = graph.invoke(lg.Command(resume={question.id: "two"}), CONFIG)["__interrupt__"]
    assert third.value == 3
    result = graph.invoke(lg.Command(resume="three"), CONFIG)
    assert result == {"log": ["in", "one", "two", "three"], "note": "steered"}


@pytest.mark.parametrize("input", [None, "better"])
def test_an_answer_that_led_to_an_error_holds_until_it_is_replaced(switch, input):
    broken = [True]

    def build(lg, saver):
        def node(state):
            answer = lg.interrupt("?")
            if broken:
                raise ConnectionError
            return {"log": [answer]}

        return line(lg, ("a", node)).compile(saver)

    def begin(lg, graph):
        start(lg, graph)
        with suppress(ConnectionError):
            graph.invoke(lg.Command(resume="first"), CONFIG)

    lg, graph = switch(build, begin)
    broken.clear()
    assert graph.get_state(CONFIG).tasks[0].error == "ConnectionError()"
    result = graph.invoke(input and lg.Command(resume=input), CONFIG)
    assert result == {"log": ["in", input or "first"]}


def nested(lg, saver):
    inner = line(lg, ("x", logs("x")), ("ask", asks(lg, 1, 2))).compile()
    middle = line(lg, ("y", logs("y")), ("inner", inner)).compile()
    return line(lg, ("middle", middle), ("z", logs("z"))).compile(saver)


def innermost(graph):
    return graph.get_state(CONFIG, subgraphs=True).tasks[0].state.tasks[0].state


def test_paused_subgraphs_hand_back_only_their_own_writes(switch):
    def begin(lg, graph):
        start(lg, graph)
        graph.invoke(lg.Command(resume="one"), CONFIG)

    lg, graph = switch(nested, begin)
    stored = innermost(switch.theirs)

    assert graph.get_state(stored.config).values == stored.values == {"log": ["in", "y", "x"]}
    result = graph.invoke(lg.Command(resume="two"), CONFIG)
    assert result == {"log": ["in", "y", "x", "one", "two", "z"]}


def test_an_edited_subgraph_takes_the_answer_to_its_old_question(switch):
    def begin(lg, graph):
        start(lg, graph)
        graph.update_state(innermost(graph).config, {"note": "edited"})

    lg, graph = switch(nested, begin)
    assert graph.invoke(lg.Command(resume="one"), CONFIG)["__interrupt__"][0].value == 2
    result = graph.invoke(lg.Command(resume="two"), CONFIG)
    assert (result["note"], result["log"][-3:]) == ("edited", ["one", "two", "z"])


def test_the_past_can_be_forked_and_the_present_edited(switch):
    def build(lg, saver):
        return line(lg, ("a", logs("a")), ("b", asks(lg, 1)), ("c", logs("c"))).compile(saver)

    def begin(lg, graph):
        start(lg, graph)
        graph.invoke(lg.Command(resume="old"), CONFIG)

    lg, graph = switch(build, begin)
    graph.update_state(CONFIG, {"note": "speaks for c"})
    assert graph.get_state(CONFIG).next == ()
    [asked] = [state for state in switch.theirs.get_state_history(CONFIG) if state.next == ("b",)]
    result = graph.invoke(lg.Command(resume="new"), asked.config)
    assert result == {"log": ["in", "a", "new", "c"]}


def test_finished_tasks_of_an_entrypoint_are_not_repeated(switch):
    ran = []

    def build(lg, saver):
        @lg.task
        def double(x):
            ran.append(x)
            return 2 * x

        @lg.task
        def review(x):
            return [double(x).result(), lg.interrupt("one?"), lg.interrupt("two?")]

        @lg.entrypoint(saver)
        def flow(x, previous=None):
            return [previous, double(x).result(), x and review(x + 1).result()]

        return flow

    def begin(lg, graph):
        graph.invoke(0, CONFIG)
        graph.invoke(1, CONFIG)
        begin.id = graph.invoke(lg.Command(resume="A"), CONFIG)["__interrupt__"][0].id

    lg, graph = switch(build, begin)
    result = graph.invoke(lg.Command(resume={begin.id: "B"}), CONFIG)
    assert result == [[None, 0, 0], 2, [4, "A", "B"]]
    assert ran == [0, 1, 2]


def test_a_tool_node_with_several_calls_gives_the_answer_to_the_one_that_asked(switch):
    def build(lg, saver):
        def look() -> str:
            """Look."""
            return "seen"

        def confirm() -> str:
            """Confirm."""
            return lg.interrupt("sure?")

        node = ("tools", lg.ToolNode([look, confirm]))
        return line(lg, node, schema=lg.MessagesState).compile(saver)

    calls = [{"name": name, "args": {}, "id": name} for name in ("look", "confirm")]
    input = {"messages": [AIMessage("", tool_calls=calls)]}
    lg, graph = switch(build, lambda lg, graph: graph.invoke(input, CONFIG))
    messages = graph.invoke(lg.Command(resume="yes"), CONFIG)["messages"]
    assert [message.content for message in messages] == ["", "seen", "yes"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_delta_channels_have_their_values_at_every_checkpoint(switch, durability):
    def extend(items, writes):
        return [*items, *(item for write in writes for item in write)]

    def build(lg, saver):
        class Deltas(TypedDict):
            log: Annotated[list, lg.DeltaChannel(extend, snapshot_frequency=4)]

        builder = line(lg, ("a", logs("a")), ("b", asks(lg, 1)), schema=Deltas)
        builder.add_node("sent", lambda arg: {"log": [arg]})
        builder.add_conditional_edges(lg.START, lambda _: [lg.Send("sent", n) for n in range(12)])
        return builder.compile(saver)

    def begin(lg, graph):
        for input in ({"log": ["in"]}, lg.Command(resume="one"), {"log": ["again"]}):
            graph.invoke(input, CONFIG, durability=durability)
        graph.update_state(CONFIG, {"log": ["edit"]}, as_node="a")
        graph.invoke(None, CONFIG, durability=durability)

    lg, graph = switch(build, begin)
    ours, theirs = ([s.values for s in g.get_state_history(CONFIG)] for g in (graph, switch.theirs))
    assert ours == theirs
    expected = switch.theirs.invoke(api("langgraph").Command(resume="two"), CONFIG)
    assert graph.invoke(lg.Command(resume="two"), CONFIG) == expected
    assert graph.get_state(CONFIG).values == expected


def with_handler(handler):
    def build(lg, saver):
        builder = line(lg, ("ask", asks(lg, 1))).add_node("never", logs("never"))
        builder.add_node("fails", lambda state: 1 / 0, error_handler=handler(lg))
        return builder.add_edge(lg.START, "fails").add_edge("fails", "never").compile(saver)

    return build


def start_despite_errors(lg, graph):
    with suppress(ZeroDivisionError):
        start(lg, graph)


def test_a_handled_error_stays_handled(switch):
    ran = []
    build = with_handler(lambda lg: lambda state: ran.append(1) or {"note": "handled"})
    lg, graph = switch(build, start_despite_errors)
    assert graph.invoke(lg.Command(resume="A"), CONFIG) == {"log": ["in", "A"], "note": "handled"}
    assert ran == [1]


def test_a_thread_paused_in_an_error_handler_is_left_behind(switch):
    build = with_handler(lambda lg: asks(lg, 2))
    _, graph = switch(build, start_despite_errors, refused="error handler")
    assert graph.get_state(CONFIG).created_at is None


def test_a_question_from_a_subgraph_that_saves_nothing_is_left_behind(switch):
    def build(lg, saver):
        return line(lg, ("sub", line(lg, ("a", asks(lg, 1))).compile(False))).compile(saver)

    switch(build, start, refused="saves nothing")
