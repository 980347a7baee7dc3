import datetime as dt
import itertools
import random
from decimal import Decimal
from http import HTTPStatus

import pytest
from langgraph.store import base as oracle_base
from langgraph.store.memory import InMemoryStore as Oracle

from surestep.store.base import BaseStore, LiteralLabel, PutOp
from surestep.store.memory import InMemoryStore

NS = ("things",)
OPERATORS = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]
LONG = "x" * 40
VALUES = [
    *(None, True, False, 0, -0.0, 1, 1.0, -1.5, 0.1, 2**53, 2**53 + 1, 10**400, float("nan")),
    *("", "1", "10", "9", "a", "ab", "b", "é", LONG, LONG + "a", LONG + "b", b"1", Decimal("0.1")),
    *([1.0, Decimal(2)], ["1", 2], [None], [{"$gt": 0}, 2], ["a b"], ["a", "b"]),
    *([], [1, 2], (1, 2), [{"x": 1, "y": 2}], {}, {"x": 1}, {"x": "a", "y": None}),
    *(200, 200.0, HTTPStatus.OK, Decimal("2E+2"), -2, 10**16, 1e16, 'a"\\\n\0\ud800', [200.0]),
    *({"x": {"y": {"z": 1}}}, dt.date(2025, 1, 1), dt.date(2026, 1, 1)),
]
# Values in whose JSON a field's name is found in the wrong place.
LOOK_ALIKES = [
    *({"w": {"v": -5, "x": -5}, "v": 200}, {"w": [{"v": 200}]}, {'w"v': -5, "v": 1}),
    *({"w": '"v":-5', "v": 200}, {"wx": -5, "v.x": 200}, {"v": 5e-324}, {"v": -(10**40)}),
]


def keys(store, filter, **page):
    return [item.key for item in store.search(NS, filter=filter, **{"limit": 1000, **page})]


def fill(store, values):
    store.batch([PutOp(NS, f"{n:03}", value) for n, value in enumerate(values)])


def test_filters_agree_with_langgraph(store):
    rng = random.Random(1)
    values = [
        {
            "n": rng.choice([1, 2, 2.5, "3", True]),
            "tags": rng.choice([["a"], ["a", "b"], [{"x": 1, "y": 2}]]),
            "deep": rng.choice([None, {"x": rng.randrange(3), "y": "b"}]),
            **rng.choice([{}, {"kind": None}, {"kind": "a"}, {"kind": "b"}]),
        }
        for _ in range(60)
    ]
    filters = [
        *({"n": {operator: n}} for operator in OPERATORS for n in (1, 2.5, "3")),
        *({"kind": kind} for kind in (None, "a", {"$ne": "a"}, {"$ne": None})),
        *({"tags": tags} for tags in (["a"], ("a", "b"), [{"x": 1}], {"$eq": ["a"]}, "a")),
        *({"deep": deep} for deep in ({}, {"x": 1}, {"x": {"$gt": 0}, "y": "b"}, {"z": None})),
        {"n": {"$gt": 1, "$lt": 3}, "kind": "b"},
    ]
    oracle = Oracle()
    for n, value in enumerate(values):
        oracle.put(NS, f"{n:03}", value)
    fill(store, values)
    for filter in filters:
        assert sorted(keys(store, filter)) == keys(oracle, filter), filter


def test_sql_filters_agree_with_those_in_memory(open_sql):
    sql, memory = open_sql(), InMemoryStore()
    values = [{}, {"v.x": 1}, *LOOK_ALIKES, *({"v": value} for value in VALUES)]
    fill(sql, values)
    fill(memory, values)
    for operand in VALUES:
        for wanted in [operand, *({operator: operand} for operator in OPERATORS)]:
            for filter in {"v": wanted}, {"v": {"x": wanted}}, {"v.x": wanted}:
                assert sorted(keys(sql, filter)) == keys(memory, filter), filter


def test_dates_text_and_dotted_fields_can_be_filtered(store):
    days = [dt.date(2025, month, 1) for month in (1, 2, 3)]
    fill(store, [{"day": day, "at": {"iso": str(day)}} for day in days] + [{"day": None}])
    assert keys(store, {"day": {"$gt": days[1]}}) == ["002"]
    assert keys(store, {"at.iso": {"$lt": "2025-02"}}) == ["000"]


@pytest.mark.parametrize("filter", [None, {"odd": True}, {"digits": ["7"]}])
def test_pages_join_up(store, filter):
    fill(store, [{"odd": n % 2 == 1, "digits": [str(n % 20)]} for n in range(200)])
    whole = keys(store, filter)
    pages = [keys(store, filter, limit=3, offset=start) for start in range(0, len(whole) + 3, 3)]
    assert list(itertools.chain(*pages)) == whole
    assert len(whole) >= 10
    assert keys(store, filter, limit=0) == []


def test_a_rare_match_is_found_among_many_namespaces(store):
    puts = [PutOp((*NS, "ab")[: 1 + n % 2], str(n), {"tags": {n % 50}}) for n in range(200)]
    store.batch(puts)
    assert sorted(keys(store, {"tags": {1}}, limit=4)) == ["1", "101", "151", "51"]
    assert sorted(keys(store, {"tags": {0}}, limit=4)) == ["0", "100", "150", "50"]


def test_order_without_a_query(store):
    for key in "bcac":
        store.put(NS, key, {})
    assert keys(store, None) == list("bca" if isinstance(store, InMemoryStore) else "cab")


def test_bad_searches_are_explained(store):
    with pytest.raises(ValueError, match=r"Unsupported operator: \$in.*'kind'.*\$eq"):
        store.search(NS, filter={"kind": {"$in": [1]}})
    with pytest.raises(ValueError, match="negative"):
        store.search(NS, limit=-1)


def test_namespace_listings_agree_with_langgraph(store):
    rng, oracle = random.Random(2), Oracle()
    labels = ["a", "ab", "b", "B"]
    for n in range(120):
        namespace = tuple(rng.choices(labels, k=rng.randint(1, 4)))
        for each in store, oracle:
            each.put(namespace, str(n), {})
    for _ in range(300):
        options = {
            "prefix": tuple(rng.choices([*labels, "*"], k=rng.randrange(3))),
            "suffix": tuple(rng.choices([*labels, "*"], k=rng.randrange(3))),
            "max_depth": rng.choice([None, 0, 1, 2, 3]),
            "limit": rng.choice([0, 1, 3, 100]),
            "offset": rng.choice([0, 0, 2]),
        }
        assert store.list_namespaces(**options) == oracle.list_namespaces(**options), options


class Foreign(BaseStore):
    """Stands for a store from another package, which takes every star for a wildcard."""

    def __init__(self):
        self.inner = Oracle()

    def batch(self, ops):
        return self.inner.batch([getattr(oracle_base, type(op).__name__)(*op) for op in ops])

    async def abatch(self, ops):
        return self.batch(ops)


def put_stars(store):
    for namespace in ("!", "x"), ("*", "*"), ("*", "x"), ("ada", "*"), ("ada", "x"):
        store.put(namespace, "k", {})
    return LiteralLabel("*")


def test_a_literal_star_is_no_wildcard(store):
    star = put_stars(store)
    assert store.list_namespaces(prefix=(star, "*"), limit=2) == [("*", "*"), ("*", "x")]
    assert store.list_namespaces(prefix=("*", star), limit=2) == [("*", "*"), ("ada", "*")]
    assert store.list_namespaces(prefix=("*", star), max_depth=1) == [("*",), ("ada",)]
    assert store.list_namespaces(suffix=(star,)) == [("*", "*"), ("ada", "*")]


async def test_a_literal_star_confines_a_store_from_another_package():
    star = put_stars(store := Foreign())
    listing = await store.alist_namespaces(prefix=(star,))
    assert listing == store.list_namespaces(prefix=(star,)) == [("*", "*"), ("*", "x")]
