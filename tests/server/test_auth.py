import pytest

from tests.support.serving import EMPTY, new_id, start_gated, status_of


@pytest.fixture(scope="module")
def alice(server):
    with server.client("alice") as client:
        yield client


@pytest.fixture(scope="module")
def bob(server):
    with server.client("bob") as client:
        yield client


def test_who_may_call(http, alice, bob):
    stranger = {"Authorization": "Bearer nobody"}
    assert http.post("/threads", headers=stranger).status_code == 401
    assert http.post("/noauth/threads", headers=stranger).status_code == 404
    assert http.get("/custom/hello", headers=stranger).json() == {"started": True}
    assert status_of(bob.assistants.create, "echo") == 403
    assert alice.runs.wait(None, "settings", input={})["seen"]["user"] == "alice"


def test_another_users_thread_is_hidden_on_every_route(http, alice, bob, gate):
    id = alice.threads.create()["thread_id"]
    run = start_gated(alice, id, gate, stream_resumable=True)
    cron = alice.crons.create_for_thread(id, "echo", schedule="0 0 1 1 *")["cron_id"]
    checkpoint = alice.threads.get_state(id)["checkpoint_id"]
    routes = {
        "GET": f"/ /state /state/{checkpoint} /history /stream /runs /runs/{run} /runs/{run}/join",
        "POST": "/state /state/checkpoint /history /copy /runs /runs/wait /runs/stream "
        f"/runs/crons /runs/{run}/cancel",
        "PATCH": "/",
        "DELETE": f"/ /runs/{run}",
    }
    calls = [(m, f"/threads/{id}{p}".rstrip("/")) for m, ps in routes.items() for p in ps.split()]
    calls += [(method, f"/runs/crons/{cron}") for method in ("GET", "PATCH", "DELETE")]
    body = {"assistant_id": "echo", "schedule": "* * * * *", "if_not_exists": "create"}
    for method, path in calls:
        reply = http.request(method, path, json=body, headers={"Authorization": "Bearer bob"})
        assert reply.status_code == 404, (method, path)
    assert [part.event for part in bob.runs.join_stream(id, run, last_event_id="-1")] == ["error"]
    assert bob.threads.search(ids=[id]) == bob.threads.search(metadata={"owner": "alice"}) == []
    assert bob.crons.search() == [] and bob.threads.prune([id]) == {"pruned_count": 0}
    assert status_of(bob.threads.create, thread_id=id, if_exists="do_nothing") == 409
    assert status_of(bob.runs.cancel_many, status="all") == 404
    assert status_of(bob.runs.create_batch, [{"assistant_id": "echo", "thread_id": id}]) == 404
    assert alice.runs.list(id, select=["status"]) == [{"status": "running"}]


def test_a_checkpoint_cannot_lead_into_another_thread(alice, bob):
    theirs, ours = alice.threads.create()["thread_id"], bob.threads.create()["thread_id"]
    alice.runs.wait(theirs, "review", input={"log": ["private"]})
    bob.runs.wait(ours, "review", input=EMPTY)
    checkpoint = alice.threads.get_state(theirs)["checkpoint"]
    replies = [
        bob.threads.get_state(ours, checkpoint),
        bob.threads.get_history(ours, checkpoint=checkpoint),
        bob.runs.wait(ours, "review", checkpoint=checkpoint, raise_error=False),
        bob.runs.wait(ours, "review", config={"configurable": checkpoint}, raise_error=False),
        bob.runs.wait(ours, "review", config={"thread_id": theirs}, raise_error=False),
    ]
    assert "private" not in str(replies)


def test_the_store_is_confined_by_namespace(alice, bob):
    box = new_id()
    alice.store.put_item([box], "key", {"n": 1})
    assert alice.store.get_item([box], "key")["namespace"] == ["alice", box]
    assert bob.store.get_item([box], "key") is bob.store.get_item(["alice", box], "key") is None
    assert bob.store.search_items([])["items"] == bob.store.list_namespaces()["namespaces"] == []


@pytest.mark.parametrize("place", ["config", "configurable", "context", "assistant"])
def test_a_client_cannot_set_the_user_or_the_engines_keys(server, alice, place):
    forged = {"langgraph_auth_user": {"identity": "bob"}, "__pregel_checkpointer": "x"}
    forged |= {"thread_id": "other", "__probe": 1}
    options = {"config": {"configurable": forged}} if place == "configurable" else {place: forged}
    id = "settings"
    if options.pop("assistant", None):
        id = alice.assistants.create(id, {"configurable": forged})["assistant_id"]
    seen = alice.runs.wait(None, id, input={}, **options)["seen"]
    assert seen["user"] == "alice" and seen["thread_id"] != "other"
    assert "may not set '__pregel_checkpointer'" in server.log
