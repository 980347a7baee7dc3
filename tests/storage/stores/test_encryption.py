import struct
from types import SimpleNamespace

import pytest

from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.errors import SerializationError
from surestep.store.base import PutOp
from tests.storage.stores.test_databases import GONE, INDEX, ITEMS, NS, assert_holds_the_items

pytestmark = pytest.mark.parametrize("open_sql", ["sqlite", "postgres", "pgvector"], indirect=True)
SEARCHES = [{}, {"filter": {"likes": "soup"}}, {"offset": 1}, {"query": "any"}]


def aes(letter, **more):
    return EncryptedSerializer.from_pycryptodome_aes(key=letter * 16, **more)


def stored_bytes(store):
    rows = store.database.execute("SELECT value, vectors FROM surestep_items")
    return b"".join(column or b"" for row in rows for column in row)


def test_values_and_vectors_are_unreadable_in_the_database(open_sql, request):
    secrets = b"soup", b"likes", struct.pack("<2f", 3, 4)
    (plain := open_sql(index=INDEX)).import_items(ITEMS)
    plain.setup()
    assert all(secret in stored_bytes(plain) for secret in secrets)
    store = open_sql(index=INDEX, serde=aes(b"a"))
    assert list(store.export_items()) == ITEMS
    assert store.reencrypt_items() == 2
    store.put(NS, "new", {"likes": "soup"})
    assert not any(secret in stored_bytes(store) for secret in secrets)
    if request.node.callspec.id == "pgvector":
        assert store.database.execute(
            "SELECT count(embedding) FROM surestep_vector2_cosine_hnsw"
        ) == [(0,)]
    store.delete(NS, "new")
    assert_holds_the_items(store)


def test_plain_and_encrypted_items_are_searched_together(open_sql):
    stores = open_sql(index=INDEX), open_sql(index=INDEX, serde=aes(b"a"))
    for n in range(6):
        stores[n % 2].put(NS, str(n), {"likes": "soup"})
    for search in SEARCHES:
        keys = [item.key for item in stores[1].search(NS, **search)]
        assert keys == list("012345" if "query" in search else "543210")[search.get("offset", 0) :]


def test_a_wrong_or_missing_key_is_an_error_and_no_empty_result(open_sql):
    open_sql(index=INDEX, serde=aes(b"a")).put(NS, "k", {"likes": "soup"})
    for options, advice in [
        ({"serde": aes(b"b")}, "the key is wrong"),
        ({}, "It is encrypted"),
        ({"deserializer": lambda data: {}}, "It is encrypted"),
    ]:
        store, error = open_sql(index=INDEX, **options), f"'k' in .*{advice}"
        for search in SEARCHES:
            with pytest.raises(SerializationError, match=error):
                store.search(NS, **search)
        with pytest.raises(SerializationError, match=error):
            store.get(NS, "k")
        with pytest.raises(SerializationError, match=error):
            list(store.export_items())


def test_an_item_whose_class_is_gone_is_reencrypted_and_left_out_of_searches(open_sql):
    open_sql().batch([PutOp(NS, key, {}) for key in ("bad", "good")])
    store = open_sql(serde=aes(b"a"))
    store.database.execute("UPDATE surestep_items SET value = ? WHERE key = 'bad'", (GONE,))
    assert store.reencrypt_items() == 2
    assert b"gone:Order" not in stored_bytes(store)
    assert [item.key for item in store.search(NS)] == ["good"]


def test_a_rotation_keeps_what_live_writers_do(open_sql):
    def decrypt(name, data):
        if live_writes:
            writer.batch(live_writes.pop())
        return both.decrypt(name, data)

    both = aes(b"b", old_keys=[b"a" * 16]).cipher
    interrupted = SimpleNamespace(encrypt=both.encrypt, decrypt=decrypt)
    old, writer = open_sql(serde=aes(b"a")), open_sql(serde=aes(b"b"))
    old.batch([PutOp(NS, str(n), {"n": n}, ttl=5) for n in range(300)])
    before = {item.key: item for item in old.export_items()}
    with pytest.raises(SerializationError, match="key is wrong"):
        writer.reencrypt_items()
    live_writes = [[PutOp(NS, "0", {"n": "new"}), PutOp(NS, "1", None)]]
    open_sql(serde=EncryptedSerializer(interrupted)).reencrypt_items()
    after = {item.key: item for item in writer.export_items()}
    assert after.pop("0").value == {"n": "new"}
    assert after == {key: item for key, item in before.items() if key not in ("0", "1")}
    with pytest.raises(ValueError, match="has no key"):
        open_sql().reencrypt_items()
