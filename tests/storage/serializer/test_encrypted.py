import sys

import pytest
from Crypto.Cipher import AES

from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError

KEY = b"k" * 32
VALUE = {"note": ("top secret", 1)}
aes = EncryptedSerializer.from_pycryptodome_aes


@pytest.mark.parametrize("mode", [None, AES.MODE_GCM])
def test_a_value_is_hidden_and_comes_back(mode):
    serde = aes(key=KEY, mode=mode)
    stored = serde.dumps_typed(VALUE)
    assert stored[0] == "surestep1+aes"
    assert b"secret" not in stored[1]
    assert stored != serde.dumps_typed(VALUE)
    assert aes(key=KEY, mode=mode).loads_typed(stored) == VALUE


def test_a_wrong_key_or_an_altered_value_is_detected():
    format, data = aes(key=KEY).dumps_typed(VALUE)
    for key, payload in [(b"x" * 32, data), (KEY, data[:-1]), (KEY, b"")]:
        with pytest.raises(SerializationError, match="key is wrong, or the value was altered"):
            aes(key=key).loads_typed((format, payload))


def test_values_from_before_encryption_still_load():
    assert aes(key=KEY).loads_typed(JsonPlusSerializer().dumps_typed(VALUE)) == VALUE


def test_the_key_may_come_from_the_environment(monkeypatch):
    monkeypatch.delenv("LANGGRAPH_AES_KEY", raising=False)
    with pytest.raises(ValueError, match="LANGGRAPH_AES_KEY"):
        aes()
    monkeypatch.setenv("LANGGRAPH_AES_KEY", KEY.decode())
    assert aes().loads_typed(aes(key=KEY).dumps_typed(VALUE)) == VALUE


def test_unfit_settings_are_refused_at_once():
    with pytest.raises(ValueError, match="16, 24, or 32 bytes"):
        aes(key=b"short")
    with pytest.raises(ValueError, match="MODE_EAX or MODE_GCM"):
        aes(key=KEY, mode=AES.MODE_ECB)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "Crypto.Cipher", None)
    with pytest.raises(ModuleNotFoundError, match=r"surestep\[encryption\]"):
        aes(key=KEY)


def test_langgraphs_cipher_can_be_used_and_agrees_with_ours():
    oracle = pytest.importorskip("langgraph.checkpoint.serde.encrypted")
    theirs = EncryptedSerializer(oracle.EncryptedSerializer.from_pycryptodome_aes(key=KEY).cipher)
    assert aes(key=KEY).loads_typed(theirs.dumps_typed(VALUE)) == VALUE
    assert theirs.loads_typed(aes(key=KEY).dumps_typed(VALUE)) == VALUE


@pytest.mark.parametrize("old_keys", [[b"a,b" * 8], [b"a" * 16, b"b" * 16], [b"a" * 32, b"b" * 24]])
def test_earlier_keys_read_and_never_write(monkeypatch, old_keys):
    stored = [aes(key=key).dumps_typed(VALUE) for key in old_keys]
    given, present = aes(key=KEY, old_keys=old_keys), aes(key=KEY)
    monkeypatch.setenv("SURESTEP_AES_OLD_KEYS", b",".join(old_keys).decode())
    for serde in given, aes(key=KEY):
        assert [serde.loads_typed(each) for each in stored] == [VALUE] * len(stored)
        assert present.loads_typed(serde.dumps_typed(VALUE)) == VALUE


@pytest.mark.parametrize("old_keys", [KEY, [KEY, b"short"], [KEY.decode()]])
def test_unfit_earlier_keys_are_refused(old_keys):
    with pytest.raises(ValueError, match="old_keys"):
        aes(key=KEY, old_keys=old_keys)
