"""What streams are told about each task, and about the tasks that are due at a checkpoint."""

from dataclasses import dataclass
from typing import Annotated, TypedDict
from unittest.mock import ANY

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.func import entrypoint, task
from surestep.managed import RemainingSteps
from surestep.types import interrupt
from tests.support.graphs import asks, chain, logs, parallel, thread


class Notes(TypedDict):
    # Under `operator.add`, a subgraph's writes would be joined before any stream saw them.
    log: Annotated[list, lambda old, new: old + new]


@pytest.fixture
def graph():
    inner = chain(Notes, x=logs("x"), y=logs("y")).compile()
    return parallel(Notes, ask=asks("ok?"), inner=inner).compile(InMemorySaver())


def test_checkpoint_of_a_paused_step_has_its_questions_results_and_subgraphs(graph):
    graph.invoke({}, thread())
    paused = graph.get_state(thread())
    ask, inner = paused.tasks
    (chunk,) = graph.stream(None, thread(user="ann", __secret=1), stream_mode="checkpoints")
    assert chunk == {
        "config": thread(user="ann", **paused.config["configurable"]),
        "parent_config": thread(user="ann", **paused.parent_config["configurable"]),
        "values": {"log": []},
        "metadata": {"source": "loop", "step": 0, "parents": {}},
        "next": ["ask", "inner"],
        "tasks": [
            {
                "id": ask.id,
                "name": "ask",
                "interrupts": (
                    {"value": "ok?", "id": ask.interrupts[0].id, "response_schema": None},
                ),
                "state": None,
            },
            {
                "id": inner.id,
                "name": "inner",
                "result": {"log": ["x", "y"]},
                "interrupts": (),
                "state": thread(checkpoint_ns=f"inner:{inner.id}"),
            },
        ],
    }


def test_checkpoint_has_the_error_of_a_failed_task_in_place_of_questions():
    graph = chain(a=lambda state: {}["key"]).compile(InMemorySaver())
    with pytest.raises(KeyError):
        graph.invoke({}, thread())
    chunks = []
    with pytest.raises(KeyError):
        chunks.extend(graph.stream(None, thread(), stream_mode="checkpoints"))
    assert [chunk["tasks"] for chunk in chunks] == [
        [{"id": ANY, "name": "a", "error": "KeyError('key')", "state": None}]
    ]


def test_only_the_tasks_that_run_again_are_announced_on_resuming(graph):
    graph.invoke({"log": ["hi"]}, thread())
    ask, _ = graph.get_state(thread()).tasks
    question = {"value": "ok?", "id": ask.interrupts[0].id, "response_schema": None}
    assert list(graph.stream(None, thread(), stream_mode="tasks")) == [
        {"id": ask.id, "name": "ask", "input": {"log": ["hi"]}, "triggers": ("branch:to:ask",)},
        {"id": ask.id, "name": "ask", "error": None, "result": {}, "interrupts": [question]},
    ]


def test_result_of_a_call_is_what_it_returned():
    @task
    def double(number):
        return 2 * number

    main = entrypoint()(lambda number: double(number).result())
    chunks = main.stream(2, stream_mode="tasks")
    due, ended = (chunk for chunk in chunks if chunk["name"] == "double")
    assert (due["input"], ended["result"]) == (((2,), {}), {"__return__": 4})


def test_values_that_come_with_a_question_are_those_that_were_shown_last():
    @dataclass
    class Countdown:
        value: int = 0
        left: RemainingSteps = 0

    builder = chain(Countdown, a=lambda state: {"value": 1}, ask=lambda state: interrupt("ok?"))
    config = {**thread(), "recursion_limit": 10}
    graph = builder.compile(InMemorySaver())
    *_, shown, paused = graph.stream({"value": 0}, config, stream_mode="values", version="v2")
    assert paused["interrupts"]
    assert paused["data"] == shown["data"] == Countdown(1, left=9)


def test_message_that_a_subgraphs_node_returns_has_the_subgraphs_namespace():
    message = pytest.importorskip("langchain_core.messages").AIMessage("hi")
    graph = chain(inner=chain(a=logs(message)).compile()).compile()
    ((namespace, (shown, _)),) = graph.stream({}, stream_mode="messages", subgraphs=True)
    assert ([part.partition(":")[0] for part in namespace], shown) == (["inner"], message)


def test_model_that_is_called_after_its_node_has_ended_is_not_streamed():
    fakes = pytest.importorskip("langchain_core.language_models")
    model, configs = fakes.FakeListChatModel(responses=["a", "b"]), []

    def first(state, config):
        configs.append(config)
        model.invoke("in time", config)

    def second(state):
        model.invoke("too late", configs[0])

    chunks = chain(first=first, second=second).compile().stream({}, stream_mode="messages")
    assert "".join(message.content for message, _ in chunks) == "a"
