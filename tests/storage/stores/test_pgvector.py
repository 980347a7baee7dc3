"""Search by meaning with the real extension. The store in memory, which is exact, is the oracle."""

import struct
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psycopg
import pytest

from surestep._storage.stores.postgres import pgvector, vector_table
from surestep._storage.stores.postgres.items import PostgresItems
from surestep.store.base import PutOp
from surestep.store.memory import InMemoryStore
from surestep.store.postgres import PostgresStore
from tests.storage.stores import test_databases
from tests.support.postgres import Pooler

NS = ("notes",)
TABLE = "surestep_vector8_cosine_hnsw"


def embed(texts):
    return [np.random.default_rng(int(text)).normal(size=8) for text in texts]


def index(**more):
    return {"dims": 8, "embed": embed, "fields": ["texts[*]"], **more}


def fill(store, numbers=range(400)):
    def value(n):
        texts = [str(n + 1000 * place) for place in range(1 + (n % 10 == 0) * 5)]
        return {"texts": texts, "n": n, "odd": n % 2 == 1, "set": {n % 50} if n % 4 == 0 else None}

    store.batch([PutOp((*NS, str(n % 3 if n % 40 else "few")), str(n), value(n)) for n in numbers])
    return store


def keys(store, prefix=NS, query="7", **options):
    return [item.key for item in store.search(prefix, query=query, **options)]


@pytest.fixture(scope="module")
def oracle():
    return fill(InMemoryStore(index=index()))


@pytest.fixture
def admin(pgvector_url):
    with psycopg.connect(pgvector_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def open_store(pgvector_url, monkeypatch):
    monkeypatch.setattr(pgvector, "_FEW", 30)
    with ExitStack() as stack:
        yield lambda url=pgvector_url, **options: stack.enter_context(PostgresStore(url, **options))


@pytest.fixture
def listings(monkeypatch):
    """Has an entry for each search that was ranked in this process, and not by pgvector."""
    calls, real = [], PostgresItems.embedded
    monkeypatch.setattr(PostgresItems, "embedded", lambda *args: calls.append(args) or real(*args))
    return calls


def index_scans(admin, store):
    store.database.execute("SELECT 1 FROM pg_stat_force_next_flush()")
    query = "SELECT sum(idx_scan) FROM pg_stat_user_indexes WHERE indexrelname LIKE '%_index'"
    return admin.execute(query).fetchone()[0]


@pytest.mark.parametrize(
    ("config", "definition"),
    [
        ({}, "hnsw (embedding vector_cosine_ops)"),
        (
            {"distance_type": "l2", "ann_index_config": {"m": 8, "vector_type": "halfvec"}},
            "hnsw (embedding halfvec_l2_ops) WITH (m='8')",
        ),
        (
            {"distance_type": "inner_product", "ann_index_config": {"kind": "ivfflat", "nlist": 1}},
            "ivfflat (embedding vector_ip_ops) WITH (lists='1')",
        ),
        ({"ann_index_config": {"kind": "flat"}}, None),
    ],
)
def test_every_search_gives_a_full_page_of_near_items(
    open_store, admin, listings, config, definition
):
    # So small a table is otherwise quicker to read whole.
    admin.execute(f"ALTER DATABASE {admin.info.dbname} SET enable_seqscan = off")
    store = fill(open_store(index=index(**config), pool_size=1))
    oracle, recalls = fill(InMemoryStore(index=index(**config))), []
    for prefix in (), (*NS, "1"), (*NS, "few"), ("none",):
        for filter in None, {"odd": True}, {"n": {"$lt": 35}}, {"set": {0}}, {"n": {"$ne": 7}}:
            for page in {}, {"offset": 5, "limit": 3}, {"limit": 120}:
                found, wanted = (
                    {i.key: i.score for i in each.search(prefix, query="7", filter=filter, **page)}
                    for each in (store, oracle)
                )
                assert len(found) == len(wanted), (prefix, filter, page)
                assert list(found.values()) == sorted(found.values(), reverse=True)
                shared = found.keys() & wanted
                assert all(abs(found[key] - wanted[key]) < 0.01 for key in shared)
                recalls += [key in shared for key in wanted]
    assert np.mean(recalls) > 0.98
    assert not listings
    made = admin.execute("SELECT indexdef FROM pg_indexes WHERE indexdef LIKE '%(embedding %_ops%'")
    assert [row[0].partition("USING ")[2] for row in made] == ([definition] if definition else [])
    assert bool(index_scans(admin, store)) == bool(definition)


def test_a_page_is_full_even_if_the_index_runs_out(open_store, admin):
    for setting in "enable_seqscan = off", "hnsw.max_scan_tuples = 1":
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET {setting}")
    store = open_store(index=index())
    # The index meets none of the wanted items, since they all lie opposite the query.
    near = sorted(range(1500), key=lambda n: -embed([n])[0] @ embed([7])[0])
    store.batch([PutOp(NS, str(n), {"texts": [str(n)], "far": n in near[-40:]}) for n in near])
    assert len(keys(store, filter={"far": True})) == 10


def test_the_database_copies_each_float_exactly(open_store, admin):
    numbers = [0.0, -1.0, 0.1, 1e-45, -1e-40, 1.17549435e-38, 3e17, -123456.789]
    open_store(index=index(embed=lambda texts: [numbers])).put(NS, "k", {"texts": ["a"]})
    [(copied,)] = admin.execute(f"SELECT embedding::real[] FROM {TABLE}", binary=True)
    assert struct.pack("8f", *copied) == struct.pack("8f", *numbers)


@pytest.mark.parametrize("call_setup", [True, False])
def test_vectors_stored_before_the_index_carry_over(open_store, oracle, listings, call_setup):
    fill(open_store(index=index(dims=None)))  # Without `dims`, a store ignores pgvector.
    store = open_store(index=index())
    if call_setup:
        store.setup()
    else:
        assert keys(store) == keys(oracle)
        store._vector_table._filler.join()
        listings.clear()
    assert keys(store, limit=3000) == keys(oracle, limit=3000)
    assert not listings


def test_a_half_filled_table_is_never_searched(open_store, oracle, monkeypatch):
    fill(open_store(index=index(dims=None)))
    with monkeypatch.context() as patch:
        patch.setattr(vector_table.VectorTable, "_fill", lambda self, last: None)
        assert keys(open_store(index=index()), limit=3000) == keys(oracle, limit=3000)


def test_writers_that_know_nothing_of_pgvector_keep_the_index_current(open_store, admin, listings):
    store, writer = open_store(index=index()), open_store(index=index(dims=None))
    store.setup()
    fill(writer, range(1, 6))
    writer.put((*NS, "1"), "1", {"texts": ["7"]})
    writer.put((*NS, "2"), "2", {}, index=False)
    writer.put((*NS, "0"), "3", {"texts": ["3"]}, ttl=0)
    writer.delete((*NS, "1"), "4")
    assert (keys(store), listings) == (["1", "5"], [])
    writer.sweep_ttl()
    assert admin.execute(f"SELECT key FROM {TABLE} ORDER BY 1").fetchall() == [("1",), ("5",)]


@pytest.mark.parametrize("drop", ["EXTENSION vector CASCADE", f"TABLE {TABLE}"])
def test_a_store_outlives_its_table_of_vectors(open_store, admin, listings, drop):
    store = fill(open_store(index=index()), [1])
    admin.execute(f"DROP {drop}")
    fill(store, [7])
    assert keys(store) == keys(store) == ["7", "1"]
    assert len(listings) == 1


def test_a_role_that_may_not_create_the_extension_uses_it_once_it_is_there(
    open_store, admin, pgvector_url, listings, caplog
):
    role = f"app_{admin.info.dbname}"
    admin.execute(f"CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role}")
    url = pgvector_url.replace("postgres@", f"{role}@")
    store = fill(open_store(url, index=index(ann_index_config={"kind": "hnsw"})), [1, 7])
    assert (keys(store), len(listings)) == (["7", "1"], 1)
    assert "does not use pgvector" in caplog.text and "permission denied" in caplog.text
    admin.execute(f"""CREATE SCHEMA "Off Path"; GRANT USAGE ON SCHEMA "Off Path" TO {role};
        CREATE EXTENSION vector SCHEMA "Off Path" """)
    store.setup()
    assert (keys(fill(store, [2]))[0], len(listings)) == ("7", 1)


def test_roles_with_rights_to_the_items_get_them_to_the_vectors(
    open_store, admin, pgvector_url, listings
):
    open_store().setup()
    stores = []
    for name, rights in ("writer", "SELECT, INSERT, UPDATE"), ("reader", "SELECT"):
        role = f"{name}_{admin.info.dbname}"
        admin.execute(f"CREATE ROLE {role} LOGIN")
        admin.execute(f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO {role}")
        stores.append(open_store(pgvector_url.replace("postgres@", f"{role}@"), index=index()))
    open_store(index=index()).setup()
    fill(stores[0], [1, 7])
    assert (keys(stores[1]), listings) == (["7", "1"], [])


def test_a_tenant_without_the_table_is_not_searched_in_anothers(open_store, admin):
    store = fill(open_store(admin, index=index()), [1])
    admin.execute("CREATE SCHEMA tenant; SET search_path = tenant, public")
    assert keys(fill(store, [7, 2])) == ["7", "2"]
    store.setup()
    assert keys(store) == ["7", "2"]
    admin.execute("SET search_path = public")
    assert keys(store) == ["1"]


def test_it_works_behind_a_pooler(open_store, vector_cluster, pgvector_url, oracle, listings):
    with Pooler(vector_cluster) as pooler:
        store = fill(open_store(pooler.in_front_of(pgvector_url), index=index()))
        assert (keys(store, limit=3), listings) == (keys(oracle, limit=3), [])
        store.close()


@pytest.mark.parametrize("dims", [3072, 5000, 17000])
def test_vectors_too_long_for_an_index_are_searched_all_the_same(open_store, dims):
    config = index(dims=dims, embed=lambda texts: [[1, int(t), *[0] * (dims - 2)] for t in texts])
    assert keys(fill(open_store(index=config), [1, 7, 3])) == ["7", "3", "1"]


@pytest.mark.parametrize(
    "config", [{"kind": "hnsw; DROP"}, {"vector_type": "bit"}, {"m": "16); DROP"}, {"m": 0}]
)
def test_a_bad_ann_index_config_is_refused(config):
    with pytest.raises(ValueError, match="ann_index_config has"):
        PostgresStore("", index=index(ann_index_config=config))


def test_a_database_with_a_table_of_vectors_opens(open_store, pgvector_url, listings):
    with psycopg.connect(pgvector_url) as connection:
        connection.execute((Path(__file__).parent / "fixtures" / "pgvector.sql").read_text("utf-8"))
    store = open_store(index=test_databases.INDEX)
    test_databases.assert_holds_the_items(store)
    test_databases.assert_takes_more(store)
    assert (len(store.search((), query="any")), listings) == (3, [])
