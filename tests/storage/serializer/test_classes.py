"""Finding a stored value's class, also when it is local, has changed or is registered."""

import enum
import gc
import json
import sys
import weakref
from contextlib import contextmanager
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import attrs
import cattrs
import pydantic
import pytest
from langchain_core.messages import AIMessage

from surestep.checkpoint.serde import FORMAT, PlainSerializer, loads_plain, register_type
from surestep.checkpoint.serde.base import expected_types
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError

T = TypeVar("T")
serde = JsonPlusSerializer()


def again(value):
    return serde.loads_typed(serde.dumps_typed(value))


def load(cls, tag="object", **parts):
    """Load what an earlier process stored for a class of this name."""
    name = cls if isinstance(cls, str) else f"{cls.__module__}:{cls.__qualname__}"
    stored = json.dumps({"$": tag, "class": name, **parts}, separators=(",", ":"))
    return serde.loads_typed((FORMAT, stored.encode()))


@contextmanager
def expecting(*schemas):
    token = expected_types.set(schemas)
    yield
    expected_types.reset(token)


def define():
    @dataclass
    class Local:
        n: int

    return Local


def test_a_local_class_that_was_written_loads_after_its_function_has_returned():
    stored = serde.dumps_typed(define()(1))
    gc.collect()
    assert serde.loads_typed(stored).n == 1


def test_classes_defined_on_every_call_do_not_pile_up():
    classes = []
    for _ in range(1500):
        cls = type("Fresh", (list,), {})
        assert type(again(cls())) is cls
        classes.append(weakref.ref(cls))
    gc.collect()
    assert classes[0]() is None


def test_the_schema_leads_to_local_classes_that_were_never_written():
    class Mood(enum.Enum):
        GOOD = 1

    @attrs.define
    class Leaf:
        mood: Literal[Mood.GOOD]
        unknown: "Undefined" = None  # noqa: F821

    class Page(pydantic.BaseModel, Generic[T], arbitrary_types_allowed=True):
        items: list[T]

    class State(TypedDict):
        pages: NotRequired[Annotated[list[Page[Leaf]] | None, []]]

    with pytest.raises(SerializationError, match="defined inside a function"):
        load(Leaf, fields={"mood": 1})
    with expecting(State):
        assert load(Leaf, fields={"mood": 1}) == Leaf(1)
        assert load(Mood, "enum", name="GOOD") is Mood.GOOD
        assert load(Page, fields={"items": []}) == Page(items=[])


def test_looking_through_a_schema_gives_no_class_annotations():
    class Bare:
        pass

    class State(TypedDict):
        bare: Bare
        named: define()

    with expecting(State):
        again(define()(1))
    assert not hasattr(Bare(), "__annotations__")


def test_the_schemas_class_wins_over_a_namesake():
    ours, theirs = define(), define()
    stored = serde.dumps_typed(theirs(1))
    with expecting(list[ours]):
        assert type(serde.loads_typed(stored)) is ours


def test_namesakes_are_told_apart_by_their_fields():
    classes = [make_dataclass("Result", names) for names in (["a"], ["b"], ["a", "b"])]
    values = [classes[0](1), classes[1](2), classes[2](3, 4)]
    assert again(values) == values
    with expecting(*classes):
        assert again(values) == values


@dataclass
class Order:
    total: int
    tags: list[str] = field(default_factory=list)


@attrs.define
class AttrsOrder:
    total: int
    tags: list[str] = attrs.field(default=(), converter=list)


class ModelOrder(pydantic.BaseModel):
    total: int
    tags: list[str] = []


class TupleOrder(NamedTuple):
    total: int
    tags: list[str] = []


@pytest.mark.parametrize("cls", [Order, AttrsOrder, ModelOrder, TupleOrder])
def test_a_class_may_gain_a_field_with_a_default_and_lose_another(cls, caplog):
    for _ in range(2):
        assert load(cls, fields={"total": 5, "retired": 1}) == cls(total=5)
    [message] = caplog.messages
    assert f"{cls.__name__} no longer has the field 'retired'" in message
    with pytest.raises(SerializationError, match=r"Order: its field 'total' was not stored"):
        load(cls, fields={})


def test_a_class_that_has_moved_is_found_through_the_schema():
    with pytest.raises(SerializationError, match="no such class"):
        load("__main__:Order", fields={"total": 5})
    with expecting(Order):
        assert load("__main__:Order", fields={"total": 5}) == Order(5)


class Size(enum.Enum):
    SMALL = "s"


def test_an_enum_member_may_change_its_name_or_its_value():
    assert load(Size, "enum", name="LITTLE", v="s") is Size.SMALL
    assert load(Size, "enum", name="SMALL", v=1) is Size.SMALL
    with pytest.raises(SerializationError, match="no longer has the member HUGE"):
        load(Size, "enum", name="HUGE", v="h")


def test_a_removed_member_never_loads_as_the_one_that_took_its_number():
    stored = serde.dumps_typed(enum.Enum("Status", "PENDING REJECTED APPROVED").REJECTED)
    removed = enum.Enum("Status", "PENDING APPROVED")
    with expecting(removed), pytest.raises(SerializationError, match="REJECTED = NEW_NAME"):
        serde.loads_typed(stored)
    renamed = enum.Enum("Status", {"DECLINED": 7, "REJECTED": 7})
    with expecting(renamed):
        assert serde.loads_typed(stored) is renamed.DECLINED


def test_flags_keep_their_meaning_when_one_is_removed():
    old = enum.Flag("Right", "LIST READ WRITE DELETE")
    new = enum.Flag("Right", "READ WRITE DELETE")
    kept, lost = serde.dumps_typed(old.READ | old.WRITE), serde.dumps_typed(old.LIST)
    with expecting(new):
        assert serde.loads_typed(kept) == new.READ | new.WRITE
        with pytest.raises(SerializationError, match="no longer has the member LIST"):
            serde.loads_typed(lost)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from 3.14")
def test_an_annotation_that_only_type_checkers_can_read_is_no_obstacle():
    @dataclass
    class Leaf:
        n: int

    @dataclass
    class Job:
        client: Undefined  # noqa: F821
        leaf: Leaf

        def __post_init__(self) -> Undefined:  # noqa: F821
            pass

    with expecting(Job):
        assert load(Leaf, fields={"n": 1}) == Leaf(1)
        assert again(Job(None, Leaf(1))) == Job(None, Leaf(1))


@pytest.mark.parametrize("cls", [Order, AttrsOrder, ModelOrder, TupleOrder])
def test_a_record_is_split_into_its_own_items_and_joined_again(cls):
    order = cls(total=5, tags=["a"])
    parts = serde.split_record(order)
    assert parts["fields"]["tags"] is order.tags
    assert serde.join_record(again(parts)) == order
    shown = {"__class__": f"{__name__}.{cls.__name__}", "total": 5, "tags": ["a"]}
    assert PlainSerializer().join_record(parts) == shown
    assert PlainSerializer().loads_typed(serde.dumps_typed([order])) == [shown]


@pytest.mark.parametrize("value", [1, {}, (1,), Size.SMALL, object(), AIMessage("")])
def test_other_values_are_not_records(value):
    assert serde.split_record(value) is None


def test_a_registered_type_is_stored_by_its_own_functions():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    with pytest.raises(TypeError, match="cattrs has no hooks"):
        register_type(Money)
    register_type(Money, lambda money: (money.cents,), lambda data: Money(*data), name="money")
    assert again({"price": Money(5)})["price"].cents == 5
    assert loads_plain(serde.dumps_typed(Money(5))) == [5]
    assert load("money", "registered", v=[7]).cents == 7
    with pytest.raises(SerializationError, match="its structure function raised"):
        load("money", "registered", v=[])
    with pytest.raises(SerializationError, match="Its unstructure function raised"):
        serde.dumps_typed(Money.__new__(Money))
    with pytest.raises(SerializationError, match=r"call register_type\(\) for it"):
        load("gold", "registered", v=1)


def test_a_cattrs_converter_may_supply_the_functions():
    @attrs.define
    class Reading:
        degrees: float

    assert again(Reading(1)).degrees == 1
    converter = cattrs.Converter()
    converter.register_structure_hook(float, lambda value, _: value + 0.5)
    register_type(Reading, converter=converter)
    assert again(Reading(1)) == Reading(1.5)


def test_a_subclass_that_overrides_loading_is_used_for_many_items_too():
    class Doubling(JsonPlusSerializer):
        def loads_typed(self, data):
            return 2 * super().loads_typed(data)

    assert Doubling().loads_many([serde.dumps_typed(1), serde.dumps_typed(2)]) == [2, 4]
