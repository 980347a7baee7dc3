"""What a compiled graph says about itself."""

import dataclasses
import functools
import pickle

import pydantic
import pytest
from langchain_core.runnables import RunnableLambda

from surestep import errors
from surestep.func import entrypoint
from surestep.graph import START, StateGraph
from surestep.types import Command, GraphOutput, Interrupt
from tests.support.graphs import Log, chain, logs


async def test_node_can_be_called_by_itself():
    async def greet(state, config):
        return {"value": config["configurable"]["name"]}

    graph = chain(a=logs("a"), greet=greet, inner=chain(b=logs("b")).compile()).compile()
    assert graph.nodes["a"].invoke({}) == await graph.nodes["a"].ainvoke({}) == {"log": ["a"]}
    assert graph.nodes["inner"].invoke({}) == {"log": ["b"]}
    config = {"configurable": {"name": "ann"}}
    assert await graph.nodes["greet"].ainvoke({}, config) == {"value": "ann"}


def test_subgraphs_are_found_however_they_are_called():
    leaf = chain(a=logs("a")).compile()

    class Agent:
        def __init__(self):
            self.graph = leaf

        def __call__(self, state):
            return self.graph.invoke(state)

    graph = chain(
        nested=chain(leaf=leaf).compile(),
        closure=lambda state: leaf.invoke(state),
        piped=leaf | RunnableLambda(lambda state: state),
        partial=functools.partial(lambda graph, state: graph.invoke(state), leaf),
        object=Agent(),
        method=Agent().__call__,
        plain=logs("plain"),
        unsaved=chain(a=logs("a")).compile(False),
    ).compile()
    found = dict(graph.get_subgraphs(recurse=True))
    assert list(found) == "nested nested|leaf closure piped partial object method".split()  # noqa: SIM905
    assert list(graph.get_subgraphs(namespace="nested|leaf", recurse=True)) == [
        ("nested|leaf", leaf)
    ]


@dataclasses.dataclass
class Order:
    item: str
    count: int = 1


class Model(pydantic.BaseModel):
    item: str
    count: int = 1


@pytest.mark.parametrize("schema", [Order, pydantic.dataclasses.dataclass(Order), Model])
def test_json_schemas_of_records(schema):
    graph = StateGraph(schema, schema).add_node("a", logs("a")).add_edge(START, "a").compile()
    for described in (graph.get_input_jsonschema(), graph.get_context_jsonschema()):
        assert described["required"] == ["item"]
        assert described["properties"]["count"]["default"] == 1
    assert graph.get_context_jsonschema()["title"] == schema.__name__
    assert graph.get_output_schema()(item="lamp").count == 1


def test_json_schemas_of_typed_dicts_and_root_values():
    graph = chain(a=logs("a")).compile()
    assert (graph.InputType, graph.get_context_jsonschema()) == (Log, None)
    assert list(graph.get_output_jsonschema()["properties"]) == ["log", "value"]
    assert chain(int, a=abs).compile(name="Abs").get_input_jsonschema() == {
        "default": None,
        "title": "AbsInput",
        "type": "integer",
    }


def test_generated_models_are_named_after_the_graph():
    graph = chain(a=logs("a")).compile(name="my_graph")
    assert graph.get_input_schema().__name__ == "my_graph_input"


def test_json_schemas_of_entrypoints():
    def typed(number: int) -> entrypoint.final[str, list]: ...
    def vague(number) -> entrypoint.final: ...

    assert entrypoint()(typed).get_input_jsonschema()["type"] == "integer"
    assert entrypoint()(typed).get_output_jsonschema()["type"] == "string"
    assert entrypoint()(vague).get_output_jsonschema() == {"title": "LangGraphOutput"}


@pytest.mark.parametrize("value", [{"item": "lamp"}, Order("lamp"), Model(item="lamp")])
def test_output_can_be_indexed(value):
    output = GraphOutput(value)
    assert (output["item"], output["__interrupt__"]) == ("lamp", ())
    assert "__interrupt__" not in output
    with pytest.raises(KeyError):
        output["missing"]


@pytest.mark.parametrize(
    "error",
    [
        errors.GraphDrained("deploy"),
        errors.GraphInterrupt((Interrupt("why?", "id"),)),
        errors.NodeCancelledError("a"),
        errors.NodeTimeoutError("a", 2.0, kind="run", run_timeout=1.0),
        errors.ParentCommand(Command(goto="a")),
        errors.ThreadBusyError("t"),
        errors.UnknownInterruptError("no", reason="answered", interrupt_ids=["id"]),
    ],
)
def test_errors_survive_pickling(error):
    twin = pickle.loads(pickle.dumps(error))
    assert (type(twin), twin.args, vars(twin)) == (type(error), error.args, vars(error))
