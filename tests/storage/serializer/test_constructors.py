"""What a hand-written ``__init__`` makes, and cannot be stored, is there again after loading."""

import threading
from dataclasses import dataclass
from typing import Any

import attrs
import pydantic.v1
import pytest
from langchain_core.documents import Document
from pydantic import AliasChoices, BaseModel, Field, PrivateAttr

from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError

serde = JsonPlusSerializer()


def set_up(record):
    record._lock, record._visits = threading.Lock(), 0
    record.log.append("opened")


class Undeclared(BaseModel):
    log: list[str]

    def __init__(self, **data):
        super().__init__(**data)
        set_up(self)


class Declared(Undeclared):
    _lock: Any = PrivateAttr()
    _visits: int = PrivateAttr()


class WithDefault(Undeclared):
    _lock: Any = None


class Aliased(Undeclared):
    log: list[str] = Field(validation_alias=AliasChoices("lines", "entries"))


class Explicit(BaseModel):
    log: list[str]
    size: int

    def __init__(self, log, *, verbose=False):
        super().__init__(log=log, size=len(log))
        set_up(self)


class Old(pydantic.v1.BaseModel):
    log: list[str] = pydantic.v1.Field(alias="lines")
    _lock: Any = pydantic.v1.PrivateAttr()
    _visits: int = pydantic.v1.PrivateAttr()

    def __init__(self, **data):
        super().__init__(**data)
        set_up(self)


class Page(Document):
    log: list[str]

    def __init__(self, page_content="", **data):
        super().__init__(page_content, **data)
        set_up(self)


@dataclass
class Plain:
    log: list

    def __init__(self, log):
        self.log = log
        set_up(self)


@attrs.define(init=False, slots=False)
class Defined:
    log: list

    def __init__(self, log):
        self.__attrs_init__(log)
        set_up(self)


@pytest.mark.parametrize(
    "cls", [Undeclared, Declared, WithDefault, Aliased, Explicit, Old, Page, Plain, Defined]
)
def test_the_lock_is_made_again_and_all_else_is_as_it_was_stored(cls, caplog):
    record = cls(**{"lines" if cls in (Aliased, Old) else "log": ["first"]})
    record._visits = 3
    loaded = serde.loads_typed(stored := serde.dumps_typed(record))
    assert (loaded.log, loaded._visits, loaded._lock.locked()) == (["first", "opened"], 3, False)
    assert serde.dumps_typed(loaded) == stored
    assert not caplog.messages


def test_an_excluded_field_is_made_again():
    class Crawl(BaseModel):
        url: str
        session: Any = Field(None, exclude=True)

        def __init__(self, **data):
            super().__init__(**data)
            self.session = f"session for {self.url}"

    assert serde.loads_typed(serde.dumps_typed(Crawl(url="a"))).session == "session for a"


def test_it_does_not_run_when_everything_was_stored():
    class Counted(BaseModel):
        def __init__(self):
            super().__init__()
            made.append(self)

    made = []
    serde.loads_typed(serde.dumps_typed(Counted()))
    assert len(made) == 1


def test_a_constructor_that_needs_more_than_the_fields_is_not_passed_over_in_silence(caplog):
    class Model(BaseModel):
        host: str

        def __init__(self, url):
            super().__init__(host=url[8:])
            self._lock = threading.Lock()

    @dataclass
    class Record:
        host: str

        def __init__(self, url):
            self.host, self._lock = url[8:], threading.Lock()

    assert serde.loads_typed(serde.dumps_typed(Model("https://a"))).host == "a"
    assert "its __init__ raised TypeError" in caplog.text
    with pytest.raises(SerializationError, match=r"found at value\._lock"):
        serde.dumps_typed(Record("https://a"))
