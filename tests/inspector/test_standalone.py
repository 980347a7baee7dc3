"""``surestep inspect``, in a browser."""

import re
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import httpx
import psycopg
import pytest
from playwright.sync_api import expect

from surestep.checkpoint.postgres import PostgresSaver
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.cli import main
from surestep.graph import START, MessagesState, StateGraph
from tests.inspection.failing import charge, side_by_side
from tests.inspector.browser import catch_up, press, row
from tests.support.savers import thread

FORMAT_1 = Path(__file__).parent.parent / "storage" / "savers" / "fixtures" / "format-1.db"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b> & ?a=1#/"


class State(TypedDict):
    value: Any


def single(saver, name, node, schema=State):
    return StateGraph(schema).add_node(name, node).add_edge(START, name).compile(saver)


@contextmanager
def inspecting(database):
    command = [sys.executable, "-m", "surestep", "inspect", str(database), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stderr.readline())[0]
        finally:
            process.kill()


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("inspect") / "my threads #1.db"

    def fail(state):
        raise ValueError(MARKUP)

    with SqliteSaver(path) as saver:
        with pytest.raises(ValueError):
            single(saver, MARKUP, fail).invoke({"value": {MARKUP: MARKUP}}, thread(MARKUP))
        large = {"text": "word " * 1_000_000 + "the end", "rows": [{"n": n} for n in range(20_000)]}
        single(saver, "load", lambda state: {"value": large}).invoke({"value": 0}, thread("large"))
        chat = single(saver, "echo", lambda state: {"messages": [("ai", "ok")]}, MessagesState)
        for turn in range(60):
            chat.invoke({"messages": [("user", f"turn {turn}.")]}, thread("chat"))
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    with SqliteSaver(path, serde=serde) as saver:
        single(saver, "keep", lambda state: None).invoke({"value": 1}, thread("encrypted"))
    return path


@pytest.fixture(scope="module")
def url(database):
    with inspecting(database) as url:
        yield url


def test_ids_names_values_and_errors_are_only_ever_text(page, url):
    page.goto(url)
    page.locator(".thread", has_text="ValueError").click()
    for part in ".crumb", "h1", ".card .problem", ".nested .key", ".nested .text", ".node.failed":
        expect(page.locator(part).first).to_contain_text(MARKUP)
    assert not page.locator("main img, main b").count()
    assert not page.get_by_role("button", name=re.compile("Retry|Edit|New")).count()


def test_a_large_value_is_loaded_as_it_is_read(page, url):
    replies = []
    page.on("response", replies.append)
    page.goto(f"{url}#/thread?id=large")
    change = page.locator(".change")
    press(change, "Show more (4,998,807 characters left)")
    change.locator("summary", has_text="20,000 items").last.click()
    press(change, "Show more (19,950 items left)")
    expect(change).to_contain_text("{n: 99}")
    expect(change).to_contain_text("4,948,807 characters left")
    assert max(len(reply.body()) for reply in [*replies]) < 100_000


def test_a_long_thread_is_loaded_from_its_end_or_from_the_step_in_the_url(page, url):
    page.goto(f"{url}#/thread?id=chat")
    state = page.locator(".field.stacked")
    expect(state.locator(".message")).to_have_count(20)
    press(state, "Show earlier (100 messages)")
    expect(state.locator(".message").first).to_contain_text("turn 40.")
    expect(row(page, "turn 40.")).to_have_count(0)
    press(page, "Show older steps")
    row(page, "turn 40.").click()
    page.reload()
    expect(page.locator(".change")).to_contain_text("turn 40.")
    expect(page.locator(".node")).to_have_count(3)  # As the steps show it: start, echo and end.
    page.get_by_text("Jump to the newest step").click()
    expect(page.locator(".row").nth(1)).to_contain_text("turn 59.")


def test_another_process_is_followed(page, url, database):
    with SqliteSaver(database) as saver:
        graph = single(saver, "keep", lambda state: None)
        graph.invoke({"value": "first"}, thread("followed"))
        page.goto(f"{url}#/thread?id=followed")
        expect(row(page, "first")).to_be_visible()
        graph.invoke({"value": "second"}, thread("followed"))
    expect(row(page, "second")).to_be_visible()


def test_a_database_that_is_deleted_and_made_again_is_followed(page, tmp_path):
    def make(name):
        with SqliteSaver(tmp_path / "threads.db") as saver:
            single(saver, "keep", lambda state: None).invoke({"value": 1}, thread(name))

    make("old")
    with inspecting(tmp_path / "threads.db") as url:
        page.goto(url)
        expect(page.locator(".thread .id")).to_have_text(["old"])
        (tmp_path / "threads.db").unlink()
        catch_up(page)
        expect(page.locator(".connection")).to_contain_text("There is no file")
        make("new")
        catch_up(page)
        expect(page.locator(".thread .id")).to_have_text(["new"])


def test_every_kind_of_failure_shows_its_error_on_postgres(page, postgres_url):
    def write(**result):
        return lambda state: result

    failures = {
        "PaymentError: card declined": side_by_side(charge=charge),
        "can only concatenate list": side_by_side(a=write(log="no list")),
        "only one value per step": side_by_side(a=write(value=1), b=write(value=2)),
        "Recursion limit of 3": side_by_side(a=write()).add_edge("a", "a"),
    }
    with PostgresSaver(postgres_url) as saver:
        for number, (message, builder) in enumerate(failures.items()):
            config = thread(f"shop/{number}") | {"recursion_limit": 3}
            with pytest.raises(Exception, match=message.removeprefix("PaymentError: ")):
                builder.compile(saver).invoke({"log": ["first"]}, config)
    with inspecting(postgres_url) as url:
        page.goto(f"{url}#/?status=failed")
        for message in failures:
            page.locator(".thread", has_text=message).click()
            expect(page.locator(".raised")).to_contain_text(message)
            page.keyboard.press("Escape")


def test_pages_of_threads_join_up_while_threads_change(tmp_path):
    with SqliteSaver(tmp_path / "threads.db") as saver:
        graph = single(saver, "keep", lambda state: None)
        for n in range(45):
            graph.invoke({"value": n}, thread(str(n)))
        with inspecting(tmp_path / "threads.db") as url:
            ids, asked = [], {}
            while asked.get("after", True):
                found = httpx.get(f"{url}api/threads", params=asked, timeout=60).json()
                ids, asked = ids + [line["id"] for line in found["threads"]], found
                del asked["threads"]
                graph.invoke({"value": 0}, thread(f"new {len(ids)}"))
                httpx.get(f"{url}api/list_revision", timeout=60)
    assert ids == [str(n) for n in reversed(range(45))]


def test_an_encrypted_thread_says_how_to_open_it(page, url):
    page.goto(f"{url}#/thread?id=encrypted")
    expect(page.locator(".notice")).to_contain_text("a server that has the key")


def test_other_pages_are_refused(url):
    assert httpx.get(f"{url}api/threads").status_code == 200
    for headers in {"Host": "other.example"}, {"Origin": "http://localhost:3000"}:
        assert httpx.get(f"{url}api/threads", headers=headers).status_code == 403
    assert "default-src 'none'" in httpx.get(url).headers["content-security-policy"]


def assert_readable(url):
    with httpx.Client(base_url=f"{url}api", timeout=60) as http:
        threads = http.get("threads").json()["threads"]
        assert threads and "damaged" not in [line["status"] for line in threads]
        for line in threads:
            place = {"thread": line["id"]}
            for step in http.get("steps", params=place).json()["steps"][:3]:
                http.get("step", params=place | {"step": step["id"]}).raise_for_status()


def test_an_old_database_is_read_and_left_as_it_was(tmp_path):
    copy = Path(shutil.copy(FORMAT_1, tmp_path))
    with inspecting(copy) as url:
        assert_readable(url)
    assert copy.read_bytes() == FORMAT_1.read_bytes()
    assert not any(log.read_bytes() for log in tmp_path.glob("*-wal"))


def test_an_old_postgres_is_read_with_only_the_right_to_select(postgres_url):
    role = f"reader_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url) as connection:
        connection.execute(FORMAT_1.with_suffix(".sql").read_bytes())
        connection.execute(
            f"CREATE ROLE {role}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}"
        )
    as_reader = f"{postgres_url}?options=-crole%3D{role}"
    with inspecting(as_reader) as url:
        assert_readable(url)


def test_what_is_no_database_is_refused_at_once(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("These are not threads. " * 20)
    for name, advice in ("absent.db", "There is no file"), ("notes.txt", "not a database"):
        assert main(["inspect", str(tmp_path / name), "--port", "0"]) == 2
        assert advice in capsys.readouterr().err
