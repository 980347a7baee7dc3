"""What cannot be stored is refused when written, and loading runs nothing that the bytes name."""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pydantic
import pydantic.v1
import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import ToolMessage

from surestep.checkpoint.serde import FORMAT, loads_plain, register_type
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError

serde = JsonPlusSerializer()
calls = []


def load(stored, serde=serde):
    return serde.loads_typed((FORMAT, json.dumps(stored, separators=(",", ":")).encode()))


@dataclass
class Box:
    item: Any


class Client:
    def __new__(cls, *args):
        calls.append(cls)
        return super().__new__(cls)


@dataclass
class Finalized:
    def __del__(self):
        calls.append(self)


def record(*args, **kwargs):
    calls.append(args)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (object(), r"type object\. .*register_type"),
        (
            {"a": [1, Box((print,))]},
            r"builtin_function_or_method, found at value\['a'\]\[1\].item\[0\]",
        ),
        ({1: {threading.Lock()}}, r"_thread.lock, found at value\[1\]\{\.\.\.\}"),
        (ToolMessage("", tool_call_id="1", artifact=iter([])), r"found at value\.artifact"),
        (Box, "type type"),
        (defaultdict(lambda: 0), "defaultdict whose factory"),
        (FakeListChatModel(responses=[]), "FakeListChatModel"),
        (np.ma.array([1]), "MaskedArray"),
        (np.zeros(1, dtype=[("a", object)]), "numpy array of dtype"),
        (time.gmtime(0), "struct_time"),
    ],
)
def test_the_error_names_the_type_and_its_place(value, message):
    with pytest.raises(SerializationError, match=message):
        serde.dumps_typed(value)


def test_a_cycle_is_named_as_one():
    box = Box([])
    box.item.append(box)
    with pytest.raises(SerializationError, match=r"Box that contains itself.*\['a'\]\.item\[0\]\."):
        serde.dumps_typed({"a": box})


def test_a_cycle_is_found_before_its_neighbours_are_written_200_times():
    class Bulky:
        pass

    register_type(Bulky, record, record)
    value = [Bulky()]
    value.append(value)
    calls.clear()
    with pytest.raises(SerializationError, match="list that contains itself"):
        serde.dumps_typed(value)
    assert len(calls) < 30


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {1: v}, lambda v: (v,), Box])
def test_nesting_is_limited_to_200_levels(wrap):
    value = 0
    for _ in range(200):
        value = wrap(value)
    stored = serde.dumps_typed(value)
    assert serde.dumps_typed(serde.loads_typed(stored)) == stored
    with pytest.raises(SerializationError, match="more than 200 levels"):
        serde.dumps_typed(wrap(value))


@dataclass
class Guarded:
    count: int
    copy: int = field(init=False)

    def __post_init__(self):
        self.count += 1
        self.copy = self.count
        self.lock = threading.Lock()


class Connected(pydantic.BaseModel):
    _lock: Any = pydantic.PrivateAttr(default_factory=threading.Lock)
    _client: Any = None


def test_a_helper_that_the_class_makes_itself_is_made_again():
    guarded, connected = serde.loads_typed(serde.dumps_typed([Guarded(1), Connected()]))
    assert (guarded.count, guarded.copy, guarded.lock.locked()) == (2, 2, False)
    assert (connected._lock.locked(), connected._client) == (False, None)


def test_a_helper_that_is_opened_on_first_use_comes_back_as_its_classs_default():
    @dataclass
    class Catalogue:
        _db = None

    class OldCatalogue(pydantic.v1.BaseModel):
        _db = pydantic.v1.PrivateAttr(None)

    for catalogue in (Catalogue(), OldCatalogue()):
        catalogue._db = threading.Lock()
        assert serde.loads_typed(serde.dumps_typed(catalogue))._db is None


def test_a_helper_that_was_attached_to_a_dataclass_is_refused():
    box = Box(1)
    box.client = threading.Lock()
    with pytest.raises(SerializationError, match=r"found at value\.client"):
        serde.dumps_typed(box)


def test_a_wide_cycle_is_refused():
    root = {"children": []}
    root["children"] += ({"parent": root} for _ in range(2000))
    with pytest.raises(SerializationError, match="dict that contains itself"):
        serde.dumps_typed(root)


@pytest.mark.parametrize("name", ["record", "Client", "Finalized", "os.getpid"])
@pytest.mark.parametrize("tag", ["object", "enum", "registered"])
def test_only_data_classes_are_built(tag, name):
    calls.clear()
    for cls in (f"{__name__}:{name}", [f"{__name__}:{name}", "int"]):
        with pytest.raises(SerializationError, match="Cannot load"):
            load({"$": tag, "class": cls, "fields": {}, "v": 1})
    assert calls == []


def test_a_stored_name_does_not_choose_a_setter():
    @dataclass
    class Switch:
        on = property(fset=record)

    calls.clear()
    load({**json.loads(serde.dumps_typed(Switch())[1]), "attributes": {"on": 1}})
    assert calls == []


@pytest.fixture
def unimported(tmp_path, monkeypatch):
    (tmp_path / "invoices.py").write_text(
        "from dataclasses import dataclass\n@dataclass\nclass Invoice:\n    total: int\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield {"$": "object", "class": "invoices:Invoice", "fields": {"total": 5}}
    sys.modules.pop("invoices", None)


def test_a_module_is_not_imported_unasked(unimported):
    for unwilling in (serde, JsonPlusSerializer(allowed_json_modules=True)):
        with pytest.raises(SerializationError, match="Import invoices first"):
            load(unimported, unwilling)
    assert "invoices" not in sys.modules


@pytest.mark.parametrize("keyword", ["allowed_json_modules", "allowed_msgpack_modules"])
@pytest.mark.parametrize("entry", [("invoices", "Invoice"), ("invoices",)])
def test_an_allowed_module_is_imported(unimported, keyword, entry):
    assert load(unimported, JsonPlusSerializer(**{keyword: [entry]})).total == 5


def test_an_allow_list_forbids_other_classes():
    stored = serde.dumps_typed(Box(1))
    assert JsonPlusSerializer(allowed_msgpack_modules=[Box]).loads_typed(stored) == Box(1)
    for allowed in (None, [Guarded]):
        strict = deepcopy(JsonPlusSerializer(allowed_msgpack_modules=allowed))
        with pytest.raises(SerializationError, match="does not allow"):
            strict.loads_typed(stored)


def test_langgraphs_strict_setting_is_honoured(monkeypatch):
    monkeypatch.setenv("LANGGRAPH_STRICT_MSGPACK", "true")
    with pytest.raises(SerializationError, match="does not allow"):
        JsonPlusSerializer().loads_typed(serde.dumps_typed(Box(1)))


def test_pickle_is_used_only_by_a_serializer_that_opts_in():
    pickling = JsonPlusSerializer(pickle_fallback=True)
    stored = pickling.dumps_typed({"a": 1, "f": os.getpid})
    assert pickle.loads(pickle.dumps(pickling)).loads_typed(stored) == {"a": 1, "f": os.getpid}
    assert loads_plain(stored) == {"a": 1, "f": "<pickled>"}
    with pytest.raises(SerializationError, match="pickle_fallback=True"):
        serde.loads_typed(stored)
    with pytest.raises(SerializationError, match="Cannot store"):
        serde.dumps_typed(os.getpid)
    with pytest.raises(SerializationError, match="cannot be pickled either"):
        pickling.dumps_typed(threading.Lock())


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ((FORMAT, b""), "Cannot load"),
        ((FORMAT, b"\xff"), "Cannot load"),
        ((FORMAT, b"1,2"), "stray bytes|damaged"),
        ((FORMAT, b"[" * 100_000), "Cannot load"),
        ((FORMAT, b'{"$":"tuple"}'), "Cannot load"),
        ((FORMAT, b'{"$":"numpy","dtype":"O","v":"AAAAAAAAAAA="}'), "Cannot load"),
        ((FORMAT, b'{"$":"hologram"}'), "newer surestep"),
        (("surestep2", b"1"), "newer surestep"),
        (("msgpack", b"\x01"), "surestep migrate"),
        (("surestep1+aes", b"1"), "EncryptedSerializer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_or_foreign_bytes_give_a_clear_error(stored, message):
    with pytest.raises(SerializationError, match=message):
        serde.loads_typed(stored)
    with pytest.raises(SerializationError, match=message):
        serde.loads_many([(FORMAT, b"0"), stored])


def test_heavy_libraries_are_imported_only_for_their_own_values():
    program = """
import dataclasses, datetime, sys
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
serde = JsonPlusSerializer()
value = {1: (datetime.date.min, dataclasses.make_dataclass("Box", ["item"])(1))}
assert serde.loads_typed(serde.dumps_typed(value)) == value
assert not {"numpy", "pydantic", "cattrs", "langchain_core", "pickle"} & set(sys.modules)
import pydantic
model = pydantic.create_model("Model", item=(int, 1))()
assert serde.loads_typed(serde.dumps_typed(model)) == model
"""
    subprocess.run([sys.executable, "-c", program], check=True)
