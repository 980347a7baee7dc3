"""What two users do on a server, and the replies by which two servers are compared."""

import json
import re
from datetime import datetime
from pathlib import Path

import httpx

from tests.support.serving import ending_of, human

PROJECT = Path(__file__).parent / "project"
USERS = "alice", "bob"
FAR_OFF = "0 4 29 2 *"
POLITE = "00000000-0000-4000-8000-00000000000a"
HEX_ID = "0123456789abcdef0123456789abcdef"

# The fields that LangGraph's SDK declares and that both servers have.
_THREAD = "thread_id status metadata created_at updated_at"
_RUN = "run_id thread_id assistant_id status created_at updated_at"
_ASSISTANT = "assistant_id graph_id name description config context metadata version created_at"
_CRON = "cron_id assistant_id thread_id user_id schedule end_time enabled metadata created_at"


def say(client, thread, text, assistant="shop", **options):
    run = client.runs.create(thread, assistant, input=human(text), **options)
    ending_of(client, thread, run["run_id"])


def act(alice, bob, prefix=""):
    """Use every kind of record. ``prefix`` begins the ids of the threads."""
    listed = {"archived": False}
    for client, id in (alice, "chat"), (alice, "order 42"), (alice, "empty"), (bob, "user-42"):
        client.threads.create(thread_id=prefix + id, metadata=listed)
    alice.threads.create(thread_id=prefix + "old", metadata={"archived": True})
    say(alice, prefix + "chat", "Hello " + "there " * 30)
    say(alice, prefix + "chat", "remember")
    alice.threads.update(prefix + "chat", metadata={"pinned": True})
    say(alice, prefix + "order 42", "pay 5")
    say(bob, prefix + "user-42", "fail")
    say(bob, prefix + "unannounced", "Aegra makes this thread by itself.")

    for client, likes in (alice, "tea"), (bob, "coffee"):
        client.store.put_item(["prefs"], "drink", {"likes": likes})
    alice.store.put_item(["orgs", "wiki"], "rules", {"text": "Be kind."})
    bob.store.put_item(["users", "alice", "prefs"], "drink", {"likes": "not hers"})


def add_assistants_and_crons(alice, bob):
    alice.assistants.create(
        "shop", assistant_id=POLITE, name="Polite", context={"tone": "polite"}, metadata={"a": 1}
    )
    alice.assistants.update(POLITE, name="Curt", context={"tone": "curt"})
    alice.assistants.set_latest(POLITE, 1)
    bob.assistants.create("shop", assistant_id="bobs-bot", name="Bot", metadata={"owner": "sales"})
    bob.threads.create(thread_id=HEX_ID, metadata={"archived": False})
    say(bob, HEX_ID, "Hi", "bobs-bot")
    options = {"schedule": FAR_OFF, "input": human("Report"), "enabled": False}
    alice.crons.create(POLITE, metadata={"why": "report"}, timezone="Asia/Tokyo", **options)
    bob.crons.create_for_thread(HEX_ID, "bobs-bot", **options)
    [cron] = alice.crons.search()
    alice.crons.update(cron["cron_id"], enabled=True)


def replies(clients, threads):
    """Return what each user is told about everything, the other user's records included."""
    found = {}
    for user, client in clients.items():
        calls = {
            "threads": (_threads, client),
            "paused": (_threads, client, "interrupted"),
            "assistants": (_assistants, client),
            "crons": (_crons, client),
            "items": (_items, client),
            **{f"thread {id}": (_thread, client, id) for id in threads},
            **{f"runs {id}": (_runs, client, id) for id in threads},
            **{f"assistant {id}": (_versions, client, id) for id in (POLITE, "bobs-bot")},
        }
        found |= {f"{user}: {name}": _outcome(*call) for name, call in calls.items()}
    return json.loads(json.dumps(found))


def _outcome(function, *arguments):
    try:
        return function(*arguments)
    except httpx.HTTPStatusError as error:
        return error.response.status_code


def _pick(record, fields):
    def plain(value):
        is_time = isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\dT", value)
        return datetime.fromisoformat(value).timestamp() if is_time else value

    return {name: plain(record[name]) for name in fields.split()}


def _threads(client, status=None):
    return [_pick(thread, _THREAD) for thread in client.threads.search(status=status, limit=100)]


def _state(state):
    messages = [(m["id"], m["type"], m["content"]) for m in state["values"].get("messages", ())]
    questions = [(q["id"], q["value"]) for task in state["tasks"] for q in task["interrupts"]]
    return [(state["checkpoint"] or {}).get("checkpoint_id"), state["next"], messages, questions]


def _thread(client, id):
    return {
        **_pick(client.threads.get(id), _THREAD),
        "state": _state(client.threads.get_state(id)),
        "history": [_state(state) for state in client.threads.get_history(id)],
    }


def _runs(client, id):
    client.threads.get(id)  # Aegra lists no runs of another user's thread, where surestep refuses.
    found = []
    for run in client.runs.list(id):
        result = client.runs.join(id, run["run_id"]) if run["status"] == "success" else {}
        found.append([_pick(run, _RUN), [m["content"] for m in result.get("messages", ())]])
    return found


def _assistants(client):
    found = client.assistants.search(sort_by="name", sort_order="desc")
    return [_pick(assistant, _ASSISTANT) for assistant in found]


def _versions(client, id):
    versions = [client.assistants.get(id), *client.assistants.get_versions(id)]
    return [_pick(version, _ASSISTANT) for version in versions]


def _crons(client):
    return [
        _pick(cron, _CRON + " next_run_date") | {"input": cron["payload"]["input"]}
        for cron in client.crons.search()
        if cron["schedule"] == FAR_OFF
    ]


def _items(client):
    def found(*namespace):
        items = client.store.search_items(namespace)["items"]
        return sorted([item["namespace"], item["key"], item["value"]] for item in items)

    return {
        "own": found(),
        "shared": found("orgs"),
        "alice's": found("users", "alice"),
        "drink": _pick(client.store.get_item(["prefs"], "drink"), "namespace key value"),
        "namespaces": client.store.list_namespaces(),
    }


def thread_ids(prefix=""):
    names = "chat", "order 42", "empty", "user-42", "old", "unannounced"
    return [prefix + name for name in names] + ([] if prefix else [HEX_ID])
