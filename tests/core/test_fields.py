"""How each field of a state class becomes a key, and a field of an instance again."""

import dataclasses
import operator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, ClassVar, TypedDict

import attrs
import pydantic
import pytest

from surestep._core.schema import read_schema
from surestep._core.view import View
from surestep.channels import BaseChannel, DeltaChannel, EphemeralValue
from surestep.channels.base import MISSING
from surestep.errors import EmptyChannelError, InvalidUpdateError
from surestep.graph import StateGraph
from tests.support.graphs import Log, chain, parallel

if TYPE_CHECKING:
    from decimal import Decimal

Total = Annotated[int, operator.add]


def seen_by_a_node(schema, input):
    seen = []
    chain(schema, look=lambda state: seen.append(state)).compile().invoke(input)
    return seen[0]


def test_class_variable_and_keyword_marker_are_no_keys():
    @dataclasses.dataclass
    class State:
        kind: ClassVar[str] = "state"
        _: dataclasses.KW_ONLY
        name: str

    assert list(StateGraph(State).channels) == ["name"]


def test_record_without_fields_is_not_a_root_value():
    @dataclasses.dataclass
    class Nothing:
        pass

    assert seen_by_a_node(Nothing, {}) == Nothing()


def test_root_value_has_a_name_in_errors():
    graph = parallel(int, a=lambda n: 1, b=lambda n: 2).compile()
    with pytest.raises(InvalidUpdateError, match="At key '__root__'"):
        graph.invoke(0)


def test_model_that_cannot_be_completed_yet_still_has_its_keys():
    class Invoice(pydantic.BaseModel):
        amount: "Decimal"

    assert list(StateGraph(Invoice).channels) == ["amount"]


def test_older_pydantic_is_refused_with_the_way_out():
    class Old:
        __pydantic_complete__ = True
        model_fields = {}

    with pytest.raises(TypeError) as raised:
        StateGraph(Old)
    assert str(raised.value) == (
        "Old is a model of an older pydantic than surestep can use. "
        "Upgrade it: pip install 'pydantic>=2.11'."
    )


def test_dataclass_of_an_older_pydantic_keeps_its_defaults():
    # Before 2.10 a field does not say whether its factory needs the other fields.
    field = SimpleNamespace(annotation=int, metadata=[operator.add], is_required=lambda: False)
    field.get_default = lambda call_default_factory: 10

    @dataclasses.dataclass
    class Old:
        __pydantic_fields__ = {"total": field}
        total: int

    assert seen_by_a_node(Old, {}) == Old(10)


@attrs.define
class Required:
    total: Total


@attrs.define
class FromSelf:
    total: Total = attrs.Factory(lambda self: 10, takes_self=True)


class FromOtherFields(pydantic.BaseModel):
    total: Total = pydantic.Field(default_factory=lambda fields: 10)


@pytest.mark.parametrize("schema", [Required, FromSelf, FromOtherFields])
def test_reducer_starts_empty_if_no_default_can_be_made_without_an_instance(schema):
    assert chain(schema, a=lambda state: {"total": 1}).compile().invoke({}) == {"total": 1}


def test_alias_that_is_another_fields_name_does_not_count():
    class Person(pydantic.BaseModel):
        name: str
        nickname: str = pydantic.Field(alias="name")
        age: int = pydantic.Field(validation_alias="years")

    assert read_schema(Person).aliases == {"years": "age"}


def test_field_that_the_constructor_does_not_take_is_set_after_it():
    @dataclasses.dataclass
    class Tag:
        name: str
        uses: int = dataclasses.field(init=False, default=0)

        def __post_init__(self):
            self.name = self.name.lower()

    assert dataclasses.astuple(seen_by_a_node(Tag, {"name": "A", "uses": 3})) == ("a", 3)
    assert dataclasses.astuple(seen_by_a_node(Tag, {"name": "A"})) == ("a", 0)


class Latest(BaseChannel):
    """A user's channel in which None is a value, and which ignores a write that is equal."""

    ValueType = UpdateType = object

    def __init__(self, typ, value=MISSING):
        super().__init__(typ)
        self.value = value

    def get(self):
        if self.value is MISSING:
            raise EmptyChannelError
        return self.value

    def update(self, values):
        if not values or values[-1] == self.value:
            return False
        self.value = values[-1]
        return True

    def from_checkpoint(self, checkpoint):
        return type(self)(self.typ, checkpoint)


def test_users_channel_is_absent_until_it_is_written():
    class State(Log):
        latest: Annotated[object, Latest]

    assert seen_by_a_node(State, {}) == {"log": []}
    assert seen_by_a_node(State, {"latest": None}) == {"log": [], "latest": None}


def test_users_channel_keeps_its_checkpoint_while_it_reports_no_change():
    class Copying(Latest):
        def checkpoint(self):
            return self.value if self.value is MISSING else list(self.value)

    def look(state):
        seen.append(state["latest"])

    class State(TypedDict):
        latest: Annotated[list, Copying]

    seen = []
    chain(State, a=look, b=look).compile().invoke({"latest": [1]})
    assert seen == [[1], [1]] and seen[0] is seen[1]


def fold(value, writes):
    return value


@pytest.mark.parametrize(
    ("annotation", "kind"),
    [
        (dict, dict),
        (Annotated[dict, EphemeralValue], dict),
        (Annotated[dict, DeltaChannel(fold)], dict),
        (Annotated[dict, DeltaChannel(fold, set)], set),
        (Annotated[dict, Latest], dict),
    ],
)
def test_channel_has_the_type_of_its_key_unless_it_declares_one(annotation, kind):
    assert StateGraph(TypedDict("State", {"key": annotation})).channels["key"].ValueType is kind


def test_delta_channel_keeps_its_settings_when_it_is_given_the_type():
    class State(TypedDict):
        key: Annotated[dict, DeltaChannel(fold, snapshot_frequency=7)]

    assert StateGraph(State).channels["key"].snapshot_frequency == 7


def test_view_of_every_key_is_one_copy_and_no_lookups():
    class Unsearchable(dict):
        __contains__ = __getitem__ = None

    schema = read_schema(Log)
    assert View.of(schema.channels, schema).pick(Unsearchable(value=1)) == {"value": 1}
