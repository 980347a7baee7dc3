import asyncio
import datetime as dt
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest
from langchain_core.embeddings import Embeddings
from langgraph.store import base as oracle_base
from langgraph.store.memory import InMemoryStore as Oracle

from surestep._storage.stores import matrix, nearest
from surestep.store.base import PutOp, ensure_embeddings, get_text_at_path, tokenize_path
from surestep.store.memory import InMemoryStore
from surestep.store.sqlite import SqliteStore

NS = ("notes",)
every_store = pytest.mark.parametrize(
    "open_store", ["memory", "sqlite", "encrypted", "postgres", "pgvector"], indirect=True
)
sql_stores = pytest.mark.parametrize("open_sql", ["sqlite", "postgres", "pgvector"], indirect=True)


def embed(texts):
    return [[text.count(letter) for letter in "abc"] for text in texts]


async def aembed(texts):
    await anyio.sleep(0)
    return np.array(embed(texts))


class Model(Embeddings):
    def embed_documents(self, texts):
        return embed(texts)

    def embed_query(self, text):
        return embed([text.removeprefix("about ")])[0]


def index(function=embed, **more):
    return {"dims": 3, "embed": function, "fields": ["text"], **more}


def scores(items):
    return [(item.key, item.score and round(item.score, 4)) for item in items]


@every_store
@pytest.mark.parametrize("with_numpy", [True, False])
def test_ranking_agrees_with_langgraph(open_store, monkeypatch, with_numpy):
    monkeypatch.setattr(matrix, "_HAS_NUMPY", with_numpy)

    def scatter(texts):
        return [[rng.gauss() for _ in range(3)] for rng in map(random.Random, texts)]

    config = index(scatter, fields=["title", "pages[*]"])
    store, oracle = open_store(index=config), Oracle(index=dict(config))
    for n in range(40):
        value = {"title": f"t{n}", "pages": [f"{n}p{m}" for m in range(n % 3)], "mod": [n % 5]}
        for each in store, oracle:
            each.put((*NS, str(n % 2)), str(n), value | {"n": n})
    for prefix in NS, (*NS, "1"):
        for filter in None, {"n": {"$gt": 25}}, {"mod": [2]}:
            for page in {}, {"limit": 2, "offset": 3}:
                found, wanted = (
                    each.search(prefix, query="q", filter=filter, **page)
                    for each in (store, oracle)
                )
                assert [item.key for item in found] == [item.key for item in wanted]
                assert [i.score for i in found] == pytest.approx(
                    [i.score for i in wanted], abs=1e-5
                )


@pytest.mark.parametrize("model", [embed, aembed, lambda texts: aembed(texts), Model()])
async def test_every_kind_of_model_serves_every_caller(model):
    store = InMemoryStore(index=index(model))
    store.put(NS, "a", {"text": "a"})
    await store.aput(NS, "b", {"text": "b"})
    query = "about b" if isinstance(model, Model) else "b"
    assert scores(store.search(NS, query=query)) == [("b", 1), ("a", 0)]
    assert scores(await store.asearch(NS, query=query)) == [("b", 1), ("a", 0)]


async def test_a_sync_model_stays_off_the_event_loop(open_store):
    threads = set()
    store = open_store(
        index=index(lambda texts: threads.add(threading.get_ident()) or embed(texts))
    )
    await store.aput(NS, "a", {"text": "a"})
    assert scores(await store.asearch(NS, query="a")) == [("a", 1)]
    assert threads
    assert threading.get_ident() not in threads


def test_sync_callers_give_an_async_model_one_lasting_loop():
    loops = set()

    async def model(texts):
        loops.add(asyncio.get_running_loop())
        return embed(texts)

    for text in "ab":
        ensure_embeddings(model).embed_query(text)
    assert [loop.is_running() for loop in loops] == [True]


@every_store
def test_pages_of_equal_scores_join_up(open_store):
    store, keys = open_store(index=index()), ["", "\\,", ",", *"abcdefg"]
    store.batch([PutOp(NS, key, {"text": "a"}) for key in keys])
    pages = [store.search(NS, query="a", limit=3, offset=offset) for offset in (0, 3, 6, 9)]
    assert sorted(item.key for page in pages for item in page) == sorted(keys)


@every_store
def test_an_item_is_found_by_its_present_text_alone(open_store):
    store = open_store(index=index())
    store.put(NS, "changed", {"text": "a"})
    store.put(NS, "changed", {"text": "b"})
    store.put(NS, "withdrawn", {"text": "a"})
    store.put(NS, "withdrawn", {"text": "a"}, index=False)
    store.put(NS, "own field", {"text": "b", "title": "a"}, index=["title"])
    unscored = [("withdrawn", None)] if isinstance(store, InMemoryStore) else []
    assert scores(store.search(NS, query="a")) == [("own field", 1), ("changed", 0), *unscored]


def test_simultaneous_searches_share_a_matrix_that_grows_and_shrinks(monkeypatch):
    def visit(user):
        for n in range(1, 80):
            store.put((user,), str(n % 9), {"text": user * n + "c"})
            assert store.search((user,), query=user, limit=1)[0].key == str(n % 9)

    monkeypatch.setattr(nearest, "_ROOM", 100)
    with SqliteStore(":memory:", index=index(distance_type="inner_product")) as store:
        with ThreadPoolExecutor() as threads:
            list(threads.map(visit, "abc"))
        assert store._nearest.__self__._ranker._matrix.size() < 400


def test_a_batch_embeds_each_text_once():
    calls = []
    store = InMemoryStore(index=index(lambda texts: calls.append(texts) or embed(texts)))
    store.batch([PutOp(NS, str(n), {"text": text}) for n, text in enumerate("abab")])
    assert calls == [["a", "b"]]
    assert scores(store.search(NS, query="a", limit=2)) == [("0", 1), ("2", 1)]


@sql_stores
@pytest.mark.parametrize(
    ("distance", "expected"),
    [("inner_product", [("far", 4), ("near", 1)]), ("l2", [("near", -1), ("far", -3)])],
)
def test_other_distances(open_sql, distance, expected):
    store = open_sql(index=index(distance_type=distance))
    store.put(NS, "near", {"text": "ab"})
    store.put(NS, "far", {"text": "aaaa"})
    assert scores(store.search(NS, query="a")) == expected


@pytest.mark.parametrize(
    ("vectors", "message"), [([], "0 vectors for 1"), ([[1, float("nan"), 0]], "NaN")]
)
def test_a_faulty_model_changes_nothing(open_store, vectors, message):
    store = open_store(index=index(lambda texts: vectors))
    with pytest.raises(ValueError, match=message):
        store.put(NS, "k", {"text": "a"})
    assert store.get(NS, "k") is None


@sql_stores
@pytest.mark.parametrize("room", [0, 1 << 20])
def test_a_search_sees_what_another_process_changed(open_sql, monkeypatch, room):
    monkeypatch.setattr(nearest, "_ROOM", room)
    reader, writer = open_sql(index=index()), open_sql(index=index())
    writer.batch([PutOp(NS, str(n), {"text": "a" + "b" * n}) for n in range(300)])
    assert scores(reader.search(NS, query="a", limit=1)) == [("0", 1)]
    writer.put(NS, "0", {"text": "nothing"})
    writer.put(NS, "7", {"text": "aa"})
    writer.delete(NS, "1")
    assert [item.key for item in reader.search(NS, query="a", limit=2)] == ["7", "2"]


@sql_stores
def test_a_change_of_model_is_noticed(open_sql):
    open_sql(index=index()).put(NS, "k", {"text": "a"})
    store = open_sql(index=index(lambda texts: [[1, 0]]))
    with pytest.raises(ValueError, match="2 dimensions, but a stored one has 3"):
        store.search(NS, query="a")
    with pytest.raises(ValueError, match=r"'k' has 2 dimensions.*dims=3"):
        store.put(NS, "k", {"text": "a"})


@pytest.mark.parametrize(
    "path",
    [
        *("$", "a", "a.b", "a[0].b", "a[*].b", "a[-1]", "a[9]", "a[x]", "*", "a.*.b", "b.*"),
        *("{a,b.c}", "b.{a,c}", "{n,z,t}", "n", "z", "gone"),
    ],
)
def test_field_paths_agree_with_langgraph(path):
    value = {"a": [{"b": "x"}, {"b": ["y", 1]}], "b": {"c": "é", "a": 2}, "n": None, "z": 1.5}
    assert tokenize_path(path) == oracle_base.tokenize_path(path)
    assert get_text_at_path(value, path) == oracle_base.get_text_at_path(value, path)


def test_any_value_has_a_text():
    assert get_text_at_path({"a": dt.date(2025, 1, 1), 1: 2}, "$") == [
        '{"1": 2, "a": "2025-01-01"}'
    ]
