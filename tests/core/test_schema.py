"""Each kind of state class, as nodes and callers see it."""

import dataclasses
import operator
from typing import Annotated, Any, ClassVar, Generic, NotRequired, Required, TypedDict, TypeVar

import attrs
import pydantic
import pytest

from surestep.graph import START, StateGraph
from surestep.managed import IsLastStep, RemainingSteps
from surestep.types import Command
from tests.support.graphs import chain, logs, parallel

T = TypeVar("T")
Entries = Annotated[list, operator.add]


def given_to_a_node(schema, input):
    seen = []
    chain(schema, look=lambda state: seen.append(state)).compile().invoke(input)
    return seen[0]


@dataclasses.dataclass
class AsDataclass:
    kind: ClassVar[str] = "not a key"
    name: str
    total: Annotated[int, operator.add] = 10
    log: Entries = dataclasses.field(default_factory=lambda: ["new"])


@attrs.define
class AsAttrs:
    name: str
    total: Annotated[int, operator.add] = 10
    log: Entries = attrs.Factory(lambda: ["new"])


class AsModel(pydantic.BaseModel):
    name: str
    total: Annotated[int, operator.add] = 10
    log: Entries = ["new"]


@pydantic.dataclasses.dataclass
class AsPydanticDataclass:
    name: str
    total: Annotated[int, operator.add] = 10
    log: Entries = pydantic.Field(default_factory=lambda: ["new"])


@pytest.mark.parametrize("schema", [AsDataclass, AsAttrs, AsModel, AsPydanticDataclass])
class TestRecords:
    def test_node_is_given_an_instance(self, schema):
        assert given_to_a_node(schema, {"name": "n"}) == schema(name="n")

    def test_reducers_start_from_defaults_that_input_replaces(self, schema):
        graph = chain(schema, a=lambda state: {"total": 1, "log": ["a"]}).compile()
        assert graph.invoke({"name": "n"}) == {"name": "n", "total": 11, "log": ["new", "a"]}
        assert graph.invoke({"name": "n", "total": 5})["total"] == 6

    def test_instance_serves_as_input_and_as_update(self, schema):
        graph = chain(schema, a=lambda state: schema(name="b", total=1, log=["a"])).compile()
        assert graph.invoke(schema(name="n")) == {"name": "b", "total": 11, "log": ["new", "a"]}

    def test_version_2_returns_an_instance(self, schema):
        output = chain(schema, a=logs("a")).compile().invoke({"name": "n"}, version="v2")
        assert output.value == schema(name="n", log=["new", "a"])


def test_fields_that_the_constructor_renames_or_does_not_take():
    @attrs.define
    class Private:
        _token: str
        count: int = attrs.field(init=False, default=0)

    state = given_to_a_node(Private, {"_token": "t", "count": 3})
    assert (state._token, state.count) == ("t", 3)


def test_model_is_validated_for_each_node_but_not_on_output():
    spoil = {"spoil": lambda state: {"name": 5}}
    assert chain(AsModel, **spoil).compile().invoke({"name": "n"})["name"] == 5
    with pytest.raises(pydantic.ValidationError):
        chain(AsModel, **spoil, read=logs("read")).compile().invoke({"name": "n"})


def test_model_with_aliases_generics_and_computed_fields():
    class Box(pydantic.BaseModel, Generic[T]):
        item: T = pydantic.Field(validation_alias=pydantic.AliasChoices("thing", "it"))

        @pydantic.computed_field
        def twice(self) -> Any:
            return self.item * 2

    assert given_to_a_node(Box[int], {"it": "2"}).twice == 4


def test_none_is_an_update_only_if_the_model_was_given_it():
    class Form(pydantic.BaseModel):
        a: int | None = None
        b: int | None = None

    graph = chain(Form, clear=lambda state: Form(a=None)).compile()
    assert graph.invoke({"a": 1, "b": 2}) == {"a": None, "b": 2}


class Basket(pydantic.BaseModel):
    items: "Annotated[list[Item], operator.add]" = []


class Item(pydantic.BaseModel):
    name: str


def test_model_that_names_a_later_class_keeps_its_reducer():
    graph = chain(Basket, add=lambda state: {"items": [Item(name="b")]}).compile()
    assert [item.name for item in graph.invoke({"items": [Item(name="a")]})["items"]] == ["a", "b"]


def test_reducer_is_found_however_the_annotation_is_written():
    class State(TypedDict, Generic[T], total=False):
        outside: Required[Annotated[list[T], operator.add]]
        inside: Annotated[NotRequired[list], operator.add]
        postponed: "Annotated[list, operator.add]"
        remarked: Annotated[list, operator.add, "a remark"]
        before_a_check: Annotated[list, operator.add, len, "a remark"]

    def write(entry):
        return lambda state: dict.fromkeys(State.__annotations__, [entry])  # noqa: RUF024

    output = parallel(State[int], a=write(1), b=write(2)).compile().invoke({})
    assert list(output.values()) == [[1, 2]] * 5


def test_builtin_without_a_signature_is_a_reducer():
    class State(TypedDict):
        best: Annotated[int, max]

    assert chain(State, a=lambda state: {"best": 2}).compile().invoke({"best": 7}) == {"best": 7}


def test_reducer_of_one_argument_is_refused():
    class State(TypedDict):
        total: Annotated[int, lambda value: value]

    with pytest.raises(ValueError, match=r"Invalid reducer signature.*'total'"):
        StateGraph(State)


def test_class_with_only_annotations_stands_for_a_dict():
    class State:
        count: int

    assert given_to_a_node(State, {"count": 1, "other": 2}) == {"count": 1}


def test_schema_without_keys_is_not_a_root_value():
    class Nothing(TypedDict):
        pass

    builder = StateGraph(AsModel, output_schema=Nothing).add_node("a", logs("a"))
    graph = builder.add_edge(START, "a").compile()
    assert list(graph.stream({"name": "n"})) == [{"a": {"log": ["a"]}}]
    assert graph.invoke({"name": "n"}) is None


def test_root_value():
    assert chain(int, a=lambda n: n + 1, b=lambda n: None).compile().invoke(0) == 1
    pairs = [("ai", "hello")]
    graph = parallel(Entries, a=lambda log: [1], b=lambda log: Command(update=pairs)).compile()
    assert graph.invoke([0]) == [0, 1, *pairs]


def test_input_output_and_private_keys():
    class In(TypedDict):
        question: str

    class Out(TypedDict):
        answer: Any

    class Private(TypedDict):
        draft: str

    def finish(state: Private):
        return {"answer": state}

    builder = StateGraph(In, output_schema=Out).add_edge(START, "draft")
    builder.add_sequence([("draft", lambda state: {"draft": state["question"]}), finish])
    assert builder.compile().invoke({"question": "q", "draft": "x"}) == {"answer": {"draft": "q"}}


def test_managed_keys_count_down_and_are_not_output():
    class State(TypedDict):
        log: Entries
        left: RemainingSteps
        last: IsLastStep

    def note(state):
        return {"log": [(state["left"], state["last"])], "left": 99}

    output = chain(State, a=note, b=note).compile().invoke({}, {"recursion_limit": 3})
    assert output == {"log": [(2, False), (1, True)]}


def test_a_model_of_an_old_pydantic_is_refused():
    class Old:  # As pydantic 2.9 makes a model.
        __pydantic_complete__ = True
        model_fields = {"n": None}
        n: int

    with pytest.raises(TypeError, match=r"Old is a model .* 'pydantic>=2\.11'"):
        StateGraph(Old)
