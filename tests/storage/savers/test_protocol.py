"""The saver protocol, beyond what the conformance package checks."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from surestep.checkpoint.base import BaseCheckpointSaver, get_checkpoint_metadata
from surestep.checkpoint.memory import InMemorySaver
from tests.support.savers import Claim, checkpoint, latest, open_saver, put, stored_bytes, thread


def test_metadata_takes_scalars_from_the_config_but_no_secrets():
    secrets = "api_key OPENAI_API_KEY x-api-key apiKey db_password client_secret accessToken token"
    kept = {"user": "ana", "max_tokens": 5, "token_limit": 9, "sort_key": "a", "secretary": "b"}
    kept |= {"cache_key": "c", "page": "https://example.test:8000/@ana", "repo": "ssh://git@host/x"}
    config = thread(if_busy="wait", items=[1], step=9, __own=1, **kept)
    config["configurable"] |= dict.fromkeys(secrets.split(), "hush")
    config["configurable"] |= {"openai_key": "hush", "db_url": "postgresql://u:hush@db/x"}
    config["configurable"] |= {"dsn": "host=db password=hush", "model": "sk-" + "a" * 40}
    config["metadata"] = {"run_id": "r\0", "Authorization": "hush"}
    assert get_checkpoint_metadata(config, {"step": 1}) == {"step": 1, "run_id": "r", **kept}


def test_a_subclass_that_skips_the_constructor_has_the_default_serializer():
    class Bare(BaseCheckpointSaver[str]):
        def __init__(self):
            pass

    assert Bare().serde.loads_typed(Bare().serde.dumps_typed((1, 2))) == (1, 2)


def test_history_pages_across_namespaces_and_threads(saver):
    made = [checkpoint(n=n) for n in range(15)]
    for each in made:
        for thread_id, ns in [("a", ""), ("a", "é"), ("b", "")]:
            saver.put(thread(thread_id, checkpoint_ns=ns), each, {"odd": made.index(each) % 2}, {})

    def numbers(config, **options):
        return [found.checkpoint["channel_values"]["n"] for found in saver.list(config, **options)]

    assert numbers(None) == sorted([*range(15)] * 3, reverse=True)
    assert numbers(thread("a")) == sorted([*range(15)] * 2, reverse=True)
    before = thread(checkpoint_id=made[13]["id"])
    assert numbers(thread("b"), filter={"odd": 1}, before=before, limit=5) == [11, 9, 7, 5, 3]
    assert numbers(thread("b", checkpoint_id=made[4]["id"])) == [4]
    assert numbers(thread("b"), limit=0) == []


def test_reading_the_newest_does_not_read_the_history(saver):
    config, rows = thread(), []
    for n in range(40):
        config = put(saver, config, value=str(n) * 1000)

    def counting(method):
        return lambda *args: (rows.extend(found := method(*args)), found)[1]

    backend = saver._backend
    if database := getattr(backend, "database", None):
        database.read = counting(database.read)
    else:
        backend.find, backend.pieces = counting(backend.find), counting(backend.pieces)
    assert latest(saver) == {"value": "39" * 1000}
    assert len(rows) == 2
    next(saver.list(thread()))
    assert len(rows) < 12


def test_a_second_read_fetches_only_new_pieces(database):
    with open_saver(database) as saver, open_saver(database) as other:
        log = [str(n) * 1000 for n in range(2)]
        config = put(other, thread(), log=log)
        assert latest(saver) == {"log": log}
        put(other, config, log=[*log, "new" * 300])
        backend, rows = saver._backend, []
        read = backend.database.read
        backend.database.read = lambda *args: (rows.extend(found := read(*args)), found)[1]
        assert latest(saver) == {"log": [*log, "new" * 300]}
        assert len(rows) == 2  # The checkpoint, and its new piece.


def test_history_skips_what_is_pruned_while_it_is_being_read(saver):
    config = thread()
    for n in range(4):
        config = put(saver, config, value=str(n) * 1000)
    history = saver.list(thread())
    next(history)
    saver.prune(["t"])
    assert list(history) == []


def test_ordinary_writes_stand_and_special_ones_are_replaced(saver):
    at = put(saver, thread())["configurable"]["checkpoint_id"]
    session = Claim(saver)
    pack = session.packer("", {}).writes
    first, second, third = (pack(at, "b", "", [("x", n), ("__error__", n)]) for n in (1, 2, 3))
    session.write([*first, *second])
    session.write([*third, *pack(at, "a", "", [("y", 1), ("y", 2)])])
    assert saver.get_tuple(thread()).pending_writes == [
        ("a", "y", 1),
        ("a", "y", 2),
        ("b", "__error__", 3),
        ("b", "x", 1),
    ]


def test_parallel_puts_do_not_find_each_other_busy(saver):
    config = put(saver, thread())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: saver.put_writes(config, [("n", n)], f"{n:02}"), range(32)))
    assert [value for *_, value in saver.get_tuple(thread()).pending_writes] == list(range(32))


def test_ids_stay_text(saver):
    names = ["'; DROP TABLE surestep_threads; --", '%s ? $1 \\ "', "✓", ""]
    for name in names:
        config = put(saver, thread(name, checkpoint_ns=name), {"run_id": name}, value=name * 600)
        saver.put_writes(config, [(name, 1)], name, name)
    for name in names:
        [found] = saver.list(thread(name), filter={"run_id": name})
        assert found.checkpoint["channel_values"] == {"value": name * 600}
        assert found.pending_writes == [(name, name, 1)]
    saver.delete_for_runs(names)
    assert list(saver.list(None)) == []


def test_a_copy_outlives_its_source_and_never_overwrites(saver):
    put(saver, thread("a"), value="x" * 20_000)
    saver.copy_thread("a", "b")
    with pytest.raises(ValueError, match="'a' already exists"):
        saver.copy_thread("b", "a")
    saver.delete_thread("a")
    assert stored_bytes(saver, "a") == 0
    assert latest(saver, "b") == {"value": "x" * 20_000}


def test_a_copy_outlives_the_runs_of_its_source(saver):
    put(saver, {**thread("a"), "metadata": {"run_id": "run"}}, value="x" * 20_000)
    saver.copy_thread("a", "b")
    saver.delete_for_runs(["run"])
    assert latest(saver, "a") is None
    assert latest(saver, "b") == {"value": "x" * 20_000}
    assert saver.get_tuple(thread("b")).metadata["run_id"] == "run"


def test_prune_refuses_arguments_that_would_remove_the_wrong_things():
    saver = InMemorySaver()
    put(saver, thread("a"), n=1)
    with pytest.raises(TypeError, match=r"\['abc'\]"):
        saver.prune("abc", strategy="delete")
    with pytest.raises(ValueError, match="keep_latest"):
        saver.prune(["a"], strategy="all")
    assert latest(saver, "a") == {"n": 1}


def test_a_memory_saver_can_be_copied_and_pickled():
    put(saver := InMemorySaver(), thread(), value="x" * 9000)
    for other in (copy.deepcopy(saver), pickle.loads(pickle.dumps(saver))):
        assert latest(other) == {"value": "x" * 9000}
        other.delete_thread("t")
        assert latest(saver)


def test_overriding_or_mocking_makes_runs_bypass_the_session():
    class Named(InMemorySaver):
        name = "mine"

    class Slow(InMemorySaver):
        async def aput(self, *args):
            return await super().aput(*args)

    saver = Named()
    assert not Claim(saver).bypassed and Claim(Slow()).bypassed
    for target in (saver, Named, InMemorySaver):
        with mock.patch.object(target, "put_writes"):
            assert Claim(saver, str(target)).bypassed


async def test_the_async_methods_go_through_the_sync_ones(saver):
    with mock.patch.object(saver, "put", wraps=saver.put) as spy:
        for n in range(20):
            config = await saver.aput(thread(), checkpoint(n=n), {}, {})
    await saver.aput_writes(config, [("n", 1)], "task")
    assert spy.call_count == 20
    assert [found async for found in saver.alist(thread())] == list(saver.list(thread()))
    assert (await saver.aget_tuple(thread())).pending_writes == [("task", "n", 1)]
