from tests.support.serving import EMPTY, human, log_of, new_id, start_gated, status_of, until


def test_create_update_delete(client):
    id = client.threads.create(metadata={"a": 1})["thread_id"]
    assert status_of(client.threads.create, thread_id=id) == 409
    assert client.threads.create(thread_id=id, if_exists="do_nothing")["metadata"]["a"] == 1
    assert client.threads.update(id, metadata={"b": 2}, return_minimal=True) is None
    assert client.threads.get(id)["metadata"] == {"a": 1, "b": 2, "owner": "guest"}
    assert client.threads.get_state(id)["values"] == {}
    client.threads.delete(id)
    assert status_of(client.threads.get, id) == 404


def test_deleting_a_busy_thread_leaves_nothing_for_one_with_its_id(client, thread, gate):
    start_gated(client, thread, gate)
    client.runs.create(thread, "gated", input={"tag": "b"})
    client.threads.delete(thread)
    client.threads.create(thread_id=thread, graph_id="gated")
    assert client.threads.get_history(thread) == client.runs.list(thread) == []


def test_search_by_metadata_at_any_depth(client):
    tag = new_id()
    metadata = {"tag": tag, "n": 1, "deep": {"a": [1, 2], "b": None}, "it's \0 ?%": True}
    id = client.threads.create(metadata=metadata)["thread_id"]

    def finds(wanted):
        found = client.threads.search(metadata={"tag": tag, **wanted})
        return [one["thread_id"] for one in found] == [id]

    assert finds(metadata) and finds({"n": 1.0}) and finds({"deep": {"a": [2]}})
    assert not any(map(finds, [{"n": True}, {"n": "1"}, {"deep": {"a": [3]}}, {"a": [1]}]))


def test_search_by_values_with_select_and_extract(client, thread):
    word = new_id()
    client.runs.wait(thread, "gated", input={"tag": word})
    for values, count in [({}, 1), ({"log": [f"end {word}"]}, 1), ({"log": ["other"]}, 0)]:
        assert client.threads.count(values={"tag": word, **values}) == count
        assert len(client.threads.search(values={"tag": word, **values})) == count
    found = client.threads.search(ids=[thread], select=["status"], extract={"x": "values.log[-1]"})
    assert found == [{"status": "idle", "extracted": {"x": f"end {word}"}}]


def test_search_gives_the_newest_first_and_the_total(client, http):
    metadata = {"tag": new_id()}
    ids = [client.threads.create(metadata=metadata)["thread_id"] for _ in range(3)]
    reply = http.post("/threads/search", json={"metadata": metadata, "limit": 2})
    assert [one["thread_id"] for one in reply.json()] == ids[:0:-1]
    assert (reply.headers["x-pagination-total"], reply.headers["x-pagination-next"]) == ("3", "2")


def test_a_question_shows_on_the_thread_and_an_edit_answers_it(client, thread):
    client.runs.wait(thread, "review", input=EMPTY)
    [task] = client.threads.get_state(thread)["tasks"]
    record = client.threads.get(thread)
    assert (record["status"], record["interrupts"]) == (
        "interrupted",
        {task["id"]: task["interrupts"]},
    )
    assert status_of(client.threads.update_state, thread, EMPTY, as_node="nobody") == 400
    made = client.threads.update_state(thread, {"log": ["edited"]}, as_node="approve")
    assert client.threads.get_state(thread)["checkpoint"] == made["checkpoint"]
    assert client.runs.wait(thread, "review") == {"log": ["drafted", "edited", "sent"]}
    assert client.threads.get(thread)["status"] == "idle"


def test_an_edit_needs_a_graph_and_a_free_thread(client, thread, gate):
    assert status_of(client.threads.update_state, thread, EMPTY) == 400
    start_gated(client, thread, gate)
    assert status_of(client.threads.update_state, thread, EMPTY) == 409


def test_history_pages_and_forks(client, thread):
    client.runs.wait(thread, "gated", input={"tag": "a"})
    history = client.threads.get_history(thread)
    for before in history[1]["checkpoint"], history[1]["checkpoint_id"]:
        assert client.threads.get_history(thread, before=before, limit=2) == history[2:4]
    assert client.threads.get_history(thread, metadata={"source": "input"}) == history[-1:]
    old = history[3]["checkpoint_id"]
    state = client.threads.get_state(thread, checkpoint_id=old, select=["values.log", "next"])
    assert state == {"values": {"log": ["begin a"]}, "next": ["ask"]}
    forked = client.runs.wait(thread, "gated", input={"tag": "b"}, checkpoint_id=old)
    assert forked["log"] == ["begin a", "begin b", "end b"]


def test_a_subgraphs_state(client, thread):
    client.runs.wait(thread, "nested", input={"pause": True})
    [task] = client.threads.get_state(thread)["tasks"]
    [opened] = client.threads.get_state(thread, subgraphs=True)["tasks"]
    inner = client.threads.get_state(thread, task["checkpoint"])
    assert inner["values"] == opened["state"]["values"] == {"pause": True, "trail": "in"}


def test_a_copy_is_independent_and_pruning_keeps_the_state(client, thread):
    client.runs.wait(thread, "chat", input=human("one"))
    copy = client.threads.copy(thread)["thread_id"]
    assert len(client.runs.wait(copy, "chat", input=human("two"))["messages"]) == 4
    assert client.threads.prune([thread, new_id()], strategy="keep_latest") == {"pruned_count": 1}
    [only] = client.threads.get_history(thread)
    assert len(only["values"]["messages"]) == 2


def test_a_thread_can_begin_with_steps(client):
    steps = [{"updates": [{"values": {"log": ["given"]}, "as_node": "approve"}]}]
    id = client.threads.create(graph_id="review", supersteps=steps)["thread_id"]
    assert log_of(client, id) == ["given"]
    assert client.runs.wait(id, "review") == {"log": ["given", "sent"]}


def test_a_thread_expires(client, thread):
    assert client.threads.get(thread, include=["ttl"])["ttl"] is None
    client.runs.wait(thread, "echo", input={"text": "a"})
    client.threads.update(thread, metadata={}, ttl={"ttl": 0.001, "strategy": "keep_latest"})
    until(lambda: len(client.threads.get_history(thread)) == 1)
    client.threads.update(thread, metadata={}, ttl=0.001)
    until(lambda: not client.threads.search(ids=[thread]))
