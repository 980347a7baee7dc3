"""Pydantic's own word counts: what it excludes, how it serializes, and how it renames."""

import dataclasses
import json
import threading
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

import pydantic
import pydantic.v1
import pytest
from pydantic import (
    AliasChoices,
    BaseModel,
    Field,
    PlainSerializer,
    PlainValidator,
    RootModel,
    SecretStr,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic_core import core_schema
from typing_extensions import TypedDict

from surestep.checkpoint.serde import FORMAT, loads_plain
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError

serde = JsonPlusSerializer()


def again(value):
    return serde.loads_typed(serde.dumps_typed(value))


def load(cls, **fields):
    """Load what an earlier version of the class stored."""
    stored = {"$": "object", "class": f"{__name__}:{cls.__qualname__}", "fields": fields}
    return serde.loads_typed((FORMAT, json.dumps(stored, separators=(",", ":")).encode()))


class Login(BaseModel):
    passphrase: str = Field("", exclude=True)
    user: str


class OldLogin(pydantic.v1.BaseModel):
    passphrase: str = pydantic.v1.Field("", exclude=True)
    user: str


@pydantic.dataclasses.dataclass(kw_only=True)
class PlainLogin:
    passphrase: str = Field("", exclude=True)
    user: str


class SometimesLogin(BaseModel):
    passphrase: str = Field("", exclude_if=lambda text: text.startswith("open"))
    user: str


@pytest.mark.parametrize("cls", [Login, OldLogin, PlainLogin, SometimesLogin])
def test_an_excluded_field_is_not_written_and_comes_back_as_its_default(cls):
    login = cls(user="ann", passphrase="open sesame")
    assert b"sesame" not in serde.dumps_typed({"logins": [login]})[1]
    assert "passphrase" not in serde.split_record(login)["fields"]
    assert (again(login).user, again(login).passphrase) == ("ann", "")


@dataclasses.dataclass
class Card:
    owner: str
    pin: Annotated[str, Field(exclude=True)] = ""


class Badge(TypedDict, total=False):
    owner: str
    pin: Annotated[str, Field(exclude=True)]


class Wallet(BaseModel):
    cards: list[Card]
    badge: Badge
    login: PlainLogin


def test_a_model_excludes_fields_of_the_plain_classes_inside_it():
    wallet = Wallet(
        cards=[Card("ann", "sesame")],
        badge={"owner": "ann", "pin": "sesame"},
        login=PlainLogin(user="ann", passphrase="sesame"),
    )
    assert b"sesame" not in serde.dumps_typed(wallet)[1]
    assert again(wallet) == Wallet(
        cards=[Card("ann")], badge={"owner": "ann"}, login=PlainLogin(user="ann")
    )


def test_an_excluded_field_that_an_earlier_release_stored_is_kept():
    assert load(Login, user="ann", passphrase="open sesame").passphrase == "open sesame"


def test_an_excluded_field_with_no_default_is_left_unset(caplog):
    class Vault(BaseModel):
        name: str
        key: str = Field(exclude=True)

        @model_validator(mode="after")
        def check(self):
            assert self.key
            return self

    assert vars(again(again(Vault(name="a", key="k")))) == {"name": "a"}
    assert "its hook raised AttributeError" in caplog.text


def test_a_model_that_was_constructed_without_a_field_can_be_read():
    assert again(Login.model_construct()) == Login.model_construct()


def test_a_hook_makes_an_excluded_field_again_and_changes_nothing_else():
    class Crawl(BaseModel):
        log: list[str] = []
        lock: Any = Field(None, exclude=True)

        def model_post_init(self, context):
            self.log.append("opened")
            self.lock = threading.Lock()

    crawl = again(Crawl())
    assert (crawl.log, crawl.lock.locked()) == (["opened"], False)


class Node(BaseModel):
    children: list["Node"] = []
    _link: Any = None
    _visits: int = 0

    def model_post_init(self, context):
        for child in self.children:
            child._link = self


def test_a_live_private_attribute_comes_back_as_its_default():
    node = Node()
    node._link, node._visits = threading.Lock(), 3
    assert (again(node)._link, again(node)._visits) == (None, 3)


def test_a_private_attribute_may_lead_back_to_its_owner():
    assert len(again(Node(children=[Node() for _ in range(40)])).children) == 40


class Key:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return type(other) is type(self) and other.text == self.text

    @classmethod
    def of(cls, value):
        return value if isinstance(value, cls) else cls(value)


class SchemaKey(Key):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        dump = core_schema.plain_serializer_function_ser_schema(lambda key: key.text)
        return core_schema.no_info_plain_validator_function(cls.of, serialization=dump)


AnnotatedKey = Annotated[Key, PlainValidator(Key.of), PlainSerializer(lambda key: key.text)]


class Ticket(BaseModel, strict=True):
    keys: list[AnnotatedKey | None] = Field(alias="Keys")
    other: SchemaKey
    title: str
    anything: Any = None
    parent: "Ticket | None" = None

    @field_validator("title")
    @classmethod
    def shout(cls, title):
        return title + "!"


class Decorated(BaseModel, arbitrary_types_allowed=True):
    key: Key

    _read = field_validator("key", mode="before")(lambda value: Key.of(value))

    @field_serializer("key")
    def write(self, key):
        return key.text


class AsText(BaseModel, arbitrary_types_allowed=True):
    key: Key

    @model_serializer
    def write(self):
        return self.key.text

    @model_validator(mode="before")
    @classmethod
    def read(cls, data):
        return {"key": Key(data)} if isinstance(data, str) else data


class WithoutNones(BaseModel):
    note: str | None = None
    anything: Any = None

    @model_serializer(mode="wrap")
    def write(self, handler):
        return {"kind": "x", **{k: v for k, v in handler(self).items() if v is not None}}


class Keys(RootModel[list[AnnotatedKey]]):
    pass


class Shown(BaseModel):
    price: Annotated[Decimal, PlainSerializer(lambda price: f"{price} EUR")]
    when: Annotated[datetime, PlainSerializer(lambda when: "today", when_used="json")]


class ShownInAList(BaseModel):
    prices: list[Annotated[Decimal, PlainSerializer(lambda price: f"{price} EUR")]]


class Reshaped(BaseModel):
    count: int = 0

    @model_serializer
    def write(self):
        return {"data": {"count": self.count}}


def ticket(**more):
    return Ticket(Keys=["a", None], other="b", title="help", **more)


@pytest.mark.parametrize(
    "model",
    [
        ticket(anything=Login(user="ann"), parent=ticket()),
        Decorated(key="a"),
        AsText(key=Key("a")),
        WithoutNones(anything=Login(user="ann")),
        Keys(["a"]),
        ShownInAList(prices=[2]),
        Reshaped(count=3),
        Shown(price=2, when=datetime(2030, 1, 1, tzinfo=UTC)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_with_serializers_comes_back_equal(model):
    assert again(model) == model
    assert serde.join_record(again(serde.split_record(model))) == model


@pytest.mark.parametrize("pattern", [".*", r"^\d+$"])
def test_what_a_serializer_masks_is_not_written(pattern):
    class Card(BaseModel):
        number: Annotated[str, Field(pattern=pattern), PlainSerializer(lambda n: f"*{n[-2:]}")]

    assert b"4111" not in serde.dumps_typed(Card(number="411122"))[1]
    assert again(Card(number="411122")).number == "*22"


def test_a_secret_stays_masked_though_its_serializer_reveals_it():
    class Account(BaseModel):
        key: Annotated[SecretStr, PlainSerializer(lambda key: key.get_secret_value())]

    assert again(Account(key="k")) == Account(key="k")
    assert loads_plain(serde.dumps_typed(Account(key="k"))) == {"key": "**********"}


def test_a_subclass_of_a_secret_comes_back_equal_and_is_never_shown():
    class Password(SecretStr):
        pass

    assert again(Password("k")) == Password("k")
    assert loads_plain(serde.dumps_typed(Password("k"))) == "**********"


def test_a_dump_that_the_model_cannot_read_is_refused_when_written():
    class OneWay(BaseModel, arbitrary_types_allowed=True):
        key: Annotated[Key, PlainSerializer(lambda key: key.text)]

    with pytest.raises(SerializationError, match=r"Key, found at value\.key"):
        serde.dumps_typed(OneWay(key=Key("a")))


class Order(BaseModel):
    title: str = ""

    @field_validator("title")
    @classmethod
    def shout(cls, title):
        return title + "!"


class Aliased(Order, extra="forbid"):
    quantity: int = Field(1, gt=0, validation_alias=AliasChoices("quantity", "qty"))


class AliasedWithExtras(Aliased, extra="allow"):
    pass


class Upgraded(BaseModel):
    quantity: int = 1

    @model_validator(mode="before")
    @classmethod
    def upgrade(cls, data):
        if "qty" in data:
            data["quantity"] = data.pop("qty")
        return data


@pydantic.dataclasses.dataclass
class AliasedDataclass:
    quantity: int = Field(1, validation_alias=AliasChoices("quantity", "qty"))


class OldAliased(pydantic.v1.BaseModel, allow_population_by_field_name=True):
    quantity: int = pydantic.v1.Field(1, alias="qty")


@pytest.mark.parametrize(
    "cls", [Aliased, AliasedWithExtras, Upgraded, AliasedDataclass, OldAliased]
)
def test_a_renamed_field_keeps_its_value(cls, caplog):
    assert load(cls, qty=200) == cls(quantity=200)
    assert caplog.messages == []


@pytest.mark.parametrize("cls", [Aliased, Upgraded])
def test_only_the_field_that_nothing_used_is_logged(cls, caplog):
    assert load(cls, qty=200, colour="red").quantity == 200
    [message] = caplog.messages
    assert "'colour'" in message


def test_the_other_fields_are_not_validated_twice():
    assert load(Aliased, qty=200, title="pens!").title == "pens!"


def test_a_renamed_field_that_is_no_longer_valid_never_becomes_the_default():
    with pytest.raises(SerializationError, match=r"(?s)Aliased: .*greater than 0"):
        load(Aliased, qty=-5)
