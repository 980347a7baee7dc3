"""What factories and graphs are given, and what clients get back."""

import json
import operator
from decimal import Decimal
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import GenericFakeChatModel
from starlette.testclient import TestClient

from surestep.checkpoint.memory import InMemorySaver
from surestep.config import get_store
from surestep.graph import START, StateGraph
from surestep.server import create_app
from surestep.types import interrupt


class Small(TypedDict, total=False):
    out: Any


class State(Small, total=False):
    log: Annotated[list, operator.add]


def graph_of(node, state=State, name="only"):
    return StateGraph(state).add_node(name, node).add_edge(START, name).compile()


def serve(source):
    return TestClient(create_app({"g": source}, InMemorySaver()), base_url="http://localhost")


def new_thread(http, **body):
    return "/threads/" + http.post("/threads", json=body).json()["thread_id"]


def wait(http, path="", **body):
    return http.post(f"{path}/runs/wait", json={"assistant_id": "g", "input": {}, **body}).json()


def sparing(config):
    """Builds a stand-in except for a run, and binds its config, as open-swe's factories do."""
    if not config["configurable"].get("__is_for_execution__"):
        return graph_of(lambda state: {"out": "stub"}, Small, "stub").with_config(config)
    return graph_of(lambda state: {"out": "real", "log": [interrupt("Go on?")]}).with_config(config)


def test_a_factory_is_told_that_it_is_called_for_a_run():
    with serve(sparing) as http:
        assert "stub" in [node["id"] for node in http.get("/assistants/g/graph").json()["nodes"]]
        thread = new_thread(http)
        wait(http, thread)
        [[asked]] = http.get(thread).json()["interrupts"].values()
        assert asked["value"] == "Go on?"
        assert wait(http, thread, command={"resume": "yes"}) == {"out": "real", "log": ["yes"]}


def test_a_client_cannot_make_a_factory_build_the_real_graph_for_a_read():
    with serve(sparing) as http:
        body = {"graph_id": "g", "context": {"__is_for_execution__": True}}
        id = http.post("/assistants", json=body).json()["assistant_id"]
        assert '"stub"' in http.get(f"/assistants/{id}/graph").text


def test_an_edit_through_a_stand_in_keeps_the_keys_that_it_lacks():
    with serve(sparing) as http:
        thread = new_thread(http)
        wait(http, thread)
        wait(http, thread, command={"resume": "one"})
        edit = {"values": {"out": "edited"}, "as_node": "stub"}
        http.post(f"{thread}/state", json=edit).raise_for_status()
        wait(http, thread)
        assert wait(http, thread, command={"resume": "two"})["log"] == ["one", "two"]


def test_a_lone_optional_parameter_gets_the_config_only_if_it_may_be_one():
    def optional(cfg=None):
        return graph_of(lambda state: {"out": cfg["configurable"]["model"]})

    def named(model="default"):
        return graph_of(lambda state: {"out": model})

    for factory, expected in (optional, "large"), (named, "default"):
        with serve(factory) as http:
            assert wait(http, context={"model": "large"})["out"] == expected


def test_a_limit_that_a_factory_puts_in_its_config_holds_unless_the_run_has_one():
    def factory(config):
        config["recursion_limit"] = 44
        return graph_of(lambda state, config: {"out": config["recursion_limit"]})

    with serve(factory) as http:
        assert wait(http)["out"] == 44
        assert wait(http, config={"recursion_limit": 5})["out"] == 5


def test_the_tags_of_a_factory_join_those_of_its_graph_and_of_the_run():
    def factory(config):
        config["tags"] = ["factory"]
        return graph_of(lambda state, config: {"out": config["tags"]}).with_config(tags=["graph"])

    with serve(factory) as http:
        assert sorted(wait(http, config={"tags": ["run"]})["out"]) == ["factory", "graph", "run"]


def test_a_factory_finds_the_store():
    def factory():
        tone = get_store().get(("profiles",), "first").value
        return graph_of(lambda state: {"out": tone})

    with serve(factory) as http:
        http.put(
            "/store/items", json={"namespace": ["profiles"], "key": "first", "value": {"a": 1}}
        )
        assert wait(http)["out"] == {"a": 1}


def test_a_threads_metadata_reaches_its_runs():
    with serve(graph_of(lambda state, config: {"out": config["metadata"]})) as http:
        thread = new_thread(http, metadata={"tenant": "acme", "plan": "free"})
        seen = wait(http, thread, metadata={"plan": "paid"})["out"]
        [run] = http.get(f"{thread}/runs").json()
    for metadata in seen, run["metadata"]:
        assert (metadata["tenant"], metadata["plan"]) == ("acme", "paid")


def test_the_first_token_is_an_event_before_it_is_a_message():
    """CopilotKit shows the ``messages`` mode until it has seen a token among the events."""

    async def answer(state):
        await GenericFakeChatModel(messages=iter(["Good morning"])).ainvoke("greet")

    with serve(graph_of(answer)) as http:
        body = {"assistant_id": "g", "input": {}, "stream_mode": ["events", "messages-tuple"]}
        text = http.post("/runs/stream", json=body).text
    assert text.index("on_chat_model_stream") < text.index("event: messages")
    assert text.count("event: messages") == 3


def test_a_decimal_keeps_its_digits():
    numbers = [Decimal("9007199254740993"), Decimal("0.1234567890123456789")]
    with serve(graph_of(lambda state: {"out": numbers})) as http:
        reply = http.post("/runs/wait", json={"assistant_id": "g", "input": {}})
    assert json.loads(reply.text, parse_float=Decimal)["out"] == numbers


def test_a_state_that_holds_a_plain_class_still_has_a_schema():
    class Connection:
        pass

    class Work(State):
        connection: Connection

    with serve(graph_of(lambda state: {}, Work)) as http:
        schema = http.get("/assistants/g/schemas").json()["state_schema"]
    assert set(schema["properties"]) == {"out", "log", "connection"}
