"""Crons and webhooks."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from surestep.server._schedules import _croniter_times, _cronsim_times, reader_for
from tests.support.serving import new_id, status_of, until


def test_a_cron_fires_once_for_each_time(server, client, thread):
    cron = client.crons.create_for_thread(
        thread, "echo", schedule="* * * * * *", timezone="UTC", input={"text": "a"}
    )
    until(lambda: len(client.runs.list(thread, status="success")) >= 2)
    client.crons.delete(cron["cron_id"])
    runs = client.runs.list(thread, limit=100)
    assert {run["metadata"]["cron_id"] for run in runs} == {cron["cron_id"]}
    seconds = [run["created_at"][:19] for run in runs]
    assert len(set(seconds)) == len(seconds)
    assert "'timezone', which is not supported" not in server.log


def test_an_end_past_the_calendar_is_refused(http):
    body = {
        "assistant_id": "echo",
        "schedule": "0 0 1 1 *",
        "end_time": "9999-12-31T23:00:00-10:00",
    }
    assert http.post("/runs/crons", json=body).status_code == 422


def test_a_cron_can_be_found_and_changed(client):
    tag = {"tag": new_id()}
    cron = client.crons.create("echo", schedule="0 9 1 1 * 30", timezone="Asia/Tokyo", metadata=tag)
    assert cron["next_run_date"][4:19] == "-01-01T00:00:30"
    changed = client.crons.update(cron["cron_id"], input={"text": "b"}, enabled=False)
    assert (changed["payload"]["input"], changed["timezone"]) == ({"text": "b"}, "Asia/Tokyo")
    assert client.crons.search(metadata=tag, enabled=False, select=["enabled"]) == [
        {"enabled": False}
    ]
    assert client.crons.update(cron["cron_id"], end_time=datetime.now(UTC))["next_run_date"] is None
    client.crons.delete(cron["cron_id"])
    assert client.crons.count(metadata=tag) == 0


@pytest.mark.parametrize(
    ("schedule", "due"),
    [
        ("@daily", "01-09T00"),
        ("0 9 ? * MON", "01-14T09"),
        ("0 9 * * SAT-SUN", "01-12T09"),
        ("0 22-2 * * *", "01-08T22"),
        ("0 9 * * L5", "01-25T09"),
        ("0 9 13W * *", "01-14T09"),
        ("0 9 LW * *", "01-31T09"),
        ("0 9-9 * * *", "01-09T09"),
        ("0 9 */2 * 1", "01-09T09"),  # Odd days, and also Mondays.
    ],
)
def test_schedules_mean_what_they_do_on_langgraph(schedule, due):
    tuesday_noon = datetime(2030, 1, 8, 12, tzinfo=UTC)
    read = _croniter_times if reader_for(schedule) == "croniter" else _cronsim_times
    assert next(read(schedule, tuesday_noon)).isoformat()[5:13] == due


def test_a_daily_cron_fires_once_when_the_clocks_go_back():
    times = _croniter_times("30 2 * * *", datetime(2030, 10, 26, 12, tzinfo=ZoneInfo("CET")))
    assert [next(times).day for _ in range(2)] == [27, 28]


def test_a_named_schedule_is_accepted(client):
    cron = client.crons.create("echo", schedule="@yearly")
    assert cron["next_run_date"][4:19] == "-01-01T00:00:00"
    client.crons.delete(cron["cron_id"])


@pytest.mark.parametrize("bad", [{"schedule": "often"}, {"timezone": "../Mars"}])
def test_a_bad_time_is_refused(client, bad):
    assert status_of(client.crons.create, "echo", **{"schedule": "* * * * *", **bad}) == 422


@pytest.mark.parametrize("relative", [True, False])
def test_a_webhook_is_sent_until_it_is_taken(server, client, http, relative):
    path, failures = f"/hooks/{new_id()}", 0 if relative else 1
    url = f"{'' if relative else server.url}{path}?failures={failures}"
    run = client.runs.create(None, "echo", input={"text": "a"}, webhook=url)
    until(lambda: len(http.get(path).json()) > failures)
    call = http.get(path).json()[-1]
    assert (call["secret"], call["body"]["run_id"]) == ("hush", run["run_id"])
    assert (call["body"]["status"], call["body"]["values"]["reply"]) == ("success", "A")
