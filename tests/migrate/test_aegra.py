"""Moving in from a database that Aegra 0.11 wrote. aegra/rehearsal.py makes the fixtures."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx
import psycopg
import pytest

from surestep.checkpoint.postgres import PostgresSaver
from surestep.cli import main
from surestep.errors import StorageError
from surestep.migrate import is_closed, migrate, reopen
from surestep.server._database import Database
from surestep.server._records import Thread
from tests.migrate.aegra import story
from tests.support.serving import Server, human, status_of, until

FIXTURES = Path(__file__).parent / "fixtures"
AEGRAS_REPLIES = json.loads((FIXTURES / "aegra_replies.json").read_text())


def execute(database, sql):
    with psycopg.connect(database, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def aegras_database(postgres):
    database = postgres.create_database()
    execute(database, (FIXTURES / "aegra.sql").read_text())
    return database


@pytest.fixture
def source(postgres):
    return aegras_database(postgres)


def outcomes(source, target, **options):
    return {result.name: result for result, _ in migrate(source, target, **options)}


def named(results, status):
    return {name for name, result in results.items() if result.status == status}


def column(database, table, name, where="TRUE"):
    rows = execute(database, f"SELECT {name} FROM surestep_server_{table} WHERE {where}")
    return [value for (value,) in rows]


# The copy, served


@pytest.fixture(scope="module")
def moved(postgres, tmp_path_factory):
    """An encrypted copy in SQLite, and its server. The rehearsal was made without the key."""
    folder, source = tmp_path_factory.mktemp("moved"), aegras_database(postgres)
    shutil.copytree(story.PROJECT, folder, dirs_exist_ok=True)
    target = str(folder / "server.db")
    outcomes(source, target)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANGGRAPH_AES_KEY", "sixteen byte key")
        assert main(["migrate", source, target, "--final"]) == 0
        server = Server(folder, "--db", target).start()
    yield target, {user: server.client(user) for user in (*story.USERS, "carol", "stranger")}
    server.kill()


@pytest.fixture
def users(moved):
    return moved[1]


def without_ids_and_times(reply):
    if isinstance(reply, dict):
        left_out = "thread_id", "run_id", "created_at", "updated_at"
        return {k: without_ids_and_times(v) for k, v in reply.items() if k not in left_out}
    if isinstance(reply, list):
        return [without_ids_and_times(part) for part in reply]
    return re.sub(r"^[0-9a-f-]{32,36}$", "an id", reply) if isinstance(reply, str) else reply


def test_the_same_calls_give_the_same_replies(users):
    both = {user: users[user] for user in story.USERS}
    assert story.replies(both, story.thread_ids()) == AEGRAS_REPLIES

    story.act(*both.values(), prefix="new ")

    again = story.replies(both, story.thread_ids("new "))
    for call, reply in again.items():
        if "new " in call or call.endswith("items"):
            expected = AEGRAS_REPLIES[call.replace("new ", "")]
            if call == "alice: runs new order 42":  # A run that pauses has succeeded here.
                expected, reply = len(expected), len(reply)
            if call == "bob: thread new unannounced":  # Aegra skips the handler for such a thread.
                assert reply["metadata"].pop("plan") == "bob's plan"
            assert without_ids_and_times(reply) == without_ids_and_times(expected), call


def test_a_key_that_the_rehearsal_lacked_encrypts_everything(moved):
    with closing(sqlite3.connect(moved[0])) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        stored = str([connection.execute(f"SELECT * FROM {t}").fetchall() for (t,) in [*tables]])
    assert "Polite" in stored  # Names and metadata stay readable.
    assert [text for text in ("coffee", "curt", "Report", "Pay?", "stock") if text in stored] == []


def test_no_user_reaches_the_records_of_another(users):
    alice, bob = users["alice"], users["bob"]
    [cron] = [cron["cron_id"] for cron in alice.crons.search()]
    for call, *arguments in (
        (bob.threads.get_state, "order 42"),
        (bob.threads.copy, "chat"),
        (partial(bob.threads.update, metadata={"owner": "bob"}), "chat"),
        (partial(bob.runs.wait, input=human("Mine now")), "empty", "shop"),
        (partial(bob.runs.wait, input=human("Hi")), None, story.POLITE),
        (partial(bob.assistants.update, name="Mine"), story.POLITE),
        (bob.assistants.delete, story.POLITE),
        (bob.assistants.delete, "shop"),
        (partial(bob.crons.update, enabled=False), cron),
        (bob.crons.delete, cron),
    ):
        assert status_of(call, *arguments) == 404, call
    assert status_of(bob.threads.create, thread_id="chat", if_exists="do_nothing") == 409
    assert alice.threads.get("empty")["metadata"]["thread_name"] == ""


def test_no_user_gives_records_to_another(users):
    carol, alice = users["carol"], users["alice"]
    forged = {"owner": "alice", "__owner__": "alice", "created_by": "system", "forged": True}
    thread = carol.threads.create(metadata=forged | {"archived": False})["thread_id"]
    carol.threads.update(thread, metadata=forged)
    assistant = carol.assistants.create("shop", metadata=forged)["assistant_id"]
    carol.assistants.update(assistant, metadata=forged)
    carol.crons.create("shop", schedule=story.FAR_OFF, metadata=forged)
    for client, count in (alice, 0), (carol, 1):
        for kind in client.threads, client.assistants, client.crons:
            assert len(kind.search(metadata={"forged": True})) == count


def test_the_projects_handlers_still_refuse(users):
    assert status_of(users["bob"].threads.delete, "user-42") == 403
    assert status_of(users["bob"].store.put_item, ["drafts"], "k", {}) == 403
    assert status_of(users["carol"].store.search_items, ["orgs"]) == 403
    assert status_of(users["stranger"].threads.search) == 401


def test_a_cron_fires_as_its_user_and_the_database_keeps_users_apart(source, tmp_path):
    shutil.copytree(story.PROJECT, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "aegra.json").read_text())
    del config["store"]
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    execute(source, "UPDATE crons SET enabled = TRUE, next_run_date = now() WHERE user_id = 'bob'")
    outcomes(source, source)
    with Server(tmp_path, "--db", source) as server:
        bob = server.client("bob")
        until(lambda: len(bob.threads.get_state(story.HEX_ID)["values"]["messages"]) == 4)
        assert "Report for bob" in str(bob.threads.get_state(story.HEX_ID))
        assert status_of(bob.threads.get, "chat") == 404


def test_without_auth_everyone_is_anonymous_and_the_server_is_guarded(source, tmp_path):
    shutil.copy(story.PROJECT / "graphs.py", tmp_path)
    (tmp_path / "aegra.json").write_text('{"graphs": {"shop": "./graphs.py:shop"}}')
    execute(source, "UPDATE store SET prefix = replace(prefix, 'users.alice', 'users.anonymous')")
    outcomes(source, source)
    with Server(tmp_path, "--db", source) as server:
        client = server.client()
        assert client.store.get_item(["prefs"], "drink")["value"] == {"likes": "tea"}
        assert "for anonymous" in str(client.runs.wait(None, "shop", input=human("Hi")))
        foreign = httpx.post(f"{server.url}/threads", headers={"Origin": "https://example.com"})
        assert foreign.status_code == 403


# The command


def test_crons_fire_on_one_side_only(source, postgres_url):
    def due():
        return column(postgres_url, "crons", "next_run_date", "next_run_date IS NOT NULL")

    outcomes(source, postgres_url)
    assert due() == []
    execute(source, "UPDATE crons SET updated_at = now(), next_run_date = '2099-01-01Z'")
    assert named(outcomes(source, postgres_url, final=True), "copied") == set()
    assert [time[:10] for time in due()] == ["2099-01-01"] * 2
    for table in "thread", "assistant", "runs", "crons":
        with pytest.raises(psycopg.Error, match="migrated to surestep"):
            execute(source, f"SELECT * FROM {table}")

    reopen(source)

    assert len(execute(source, "SELECT * FROM crons")) == 2
    outcomes(source, postgres_url)
    assert due() == []


def test_a_rehearsal_after_the_move_starts_and_stops_no_cron(source, postgres):
    def due(database):
        return len(column(database, "crons", "cron_id", "next_run_date IS NOT NULL"))

    real, trial = postgres.create_database(), postgres.create_database()
    outcomes(source, real, final=True)
    outcomes(source, real)
    crons = [one for name, one in outcomes(source, trial).items() if name.startswith("cron")]
    assert (due(real), due(trial)) == (2, 0)
    assert ["--final" in cron.notes[-1] for cron in crons] == [True, True]
    outcomes(source, trial, final=True)
    assert due(trial) == 2


def test_the_last_run_follows_what_aegra_did_since_the_rehearsal(source, postgres_url):
    outcomes(source, postgres_url)
    execute(
        source,
        """UPDATE thread SET metadata_json = metadata_json || '{"thread_name": "New"}'
             WHERE thread_id IN ('chat', 'old');
           DELETE FROM thread WHERE thread_id IN ('empty', 'user-42');
           DELETE FROM checkpoints WHERE thread_id = 'user-42';
           DELETE FROM assistant WHERE assistant_id = 'bobs-bot'""",
    )
    touch = "UPDATE surestep_server_threads SET updated_at = 'later' WHERE thread_id = 'old'"
    execute(postgres_url, touch)

    gone = named(outcomes(source, postgres_url), "left behind") - {"thread 'old'"}
    results = outcomes(source, postgres_url, deleted="delete")

    assert named(results, "deleted") == gone and len(gone) == 4
    assert "both sides" in results["thread 'old'"].reason
    assert "New" in column(postgres_url, "threads", "metadata", "thread_id = 'chat'")[0]
    assert not {"empty", "user-42"} & {*column(postgres_url, "threads", "thread_id")}
    assert column(postgres_url, "runs", "run_id", "thread_id = 'user-42'") == []
    assert column(postgres_url, "crons", "user_id") == ["alice"]


def test_what_is_not_carried_as_it_was_is_named(source, postgres_url, capsys):
    execute(
        source,
        f"""UPDATE runs SET status = 'running' WHERE thread_id = 'order 42';
            UPDATE thread SET status = 'busy' WHERE thread_id = 'order 42';
            UPDATE thread SET metadata_json = '{{"owner": "bob"}}' WHERE thread_id = 'chat';
            DELETE FROM thread WHERE thread_id = 'unannounced';
            UPDATE checkpoint_writes SET type = 'pickle' WHERE thread_id = '{story.HEX_ID}';
            UPDATE crons SET schedule = '30 0 9 * * *', payload = '{{"webhook": "/hook"}}';
            INSERT INTO crons (cron_id, assistant_id, user_id, schedule)
              VALUES ('odd', 'bobs-bot', 'bob', 'H H * * *');
            INSERT INTO thread_ttl (thread_id, ttl_minutes, expires_at)
              VALUES ('old', 5, '2099-01-01Z')""",
    )

    assert main(["migrate", source, postgres_url, "--final"]) == 1

    output = capsys.readouterr().out
    for expected in (
        "was running, and will not go on here",
        "thread 'chat': Its metadata's 'owner' was 'bob'",
        "'30 0 9 * * *' is written '0 9 * * * 30'",
        "Its webhook",
        f"Left behind: thread '{story.HEX_ID}'",
        "Its thread is left behind",
        "Left behind: cron 'odd'",
        "3 left behind",
        "thread 'unannounced': Aegra does not list it",
    ):
        assert expected in output
    assert not is_closed(source)
    assert column(postgres_url, "threads", "status", "thread_id = 'order 42'") == ["interrupted"]
    assert column(postgres_url, "runs", "status", "thread_id = 'order 42'") == ["interrupted"]
    assert column(postgres_url, "threads", "thread_id", "ttl_minutes = 5") == ["old"]
    assert not {story.HEX_ID, "unannounced"} & {*column(postgres_url, "threads", "thread_id")}


def test_a_history_never_lands_under_a_thread_that_a_client_made(source, postgres_url):
    with PostgresSaver(postgres_url) as saver:
        db = Database(saver, saver.serde)
        db.threads.insert(db.sql, Thread(thread_id="chat", metadata={"owner": "bob"}))
        assert named(outcomes(source, postgres_url), "left behind") == {"thread 'chat'"}
        assert saver.get_tuple({"configurable": {"thread_id": "chat"}}) is None


def test_an_aegra_that_is_in_use_is_not_closed(source):
    copying = migrate(source, source)
    next(copying)
    execute(source, "UPDATE assistant SET name = 'Renamed' WHERE assistant_id = 'bobs-bot'")
    with pytest.raises(StorageError, match="still running"):
        list(copying)
    assert column(source, "crons", "next_run_date") == [None, None]


def test_the_database_of_an_older_aegra(source):
    execute(
        source,
        "DROP TABLE crons, thread_ttl; ALTER TABLE runs DROP COLUMN execution_params; "
        "DELETE FROM assistant_versions",
    )
    assert named(outcomes(source, source), "left behind") == set()
    assert set(column(source, "runs", "graph_id")) == {"shop"}
    assert len(column(source, "versions", "version")) == 4
