"""The limits on runs at once and on a run's time."""

import json

import pytest

from surestep.checkpoint.memory import InMemorySaver
from surestep.cli import main
from surestep.server import ConfigError, create_app
from tests.operating.parts import CONFIG, Served, start
from tests.support.serving import ending_of, until

VARIABLES = ["N_JOBS_PER_WORKER", "BG_JOB_TIMEOUT_SECS", "BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS"]


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    """It has two places, by a variable in the project's own ``env``."""
    folder, jobs = tmp_path_factory.mktemp("limited"), CONFIG.with_name("jobs.py")
    project = {"graphs": {name: f"{jobs}:{name}" for name in ("act", "parent")}}
    project["env"] = {"N_JOBS_PER_WORKER": 2, "LOG_JSON": True}
    (config := folder / "langgraph.json").write_text(json.dumps(project))
    with Served(folder, folder / "db", config=config) as server:
        yield server.ready()


def test_runs_beyond_the_limit_wait_in_order_and_can_be_cancelled(limited, tmp_path, gate):
    client, first_gate = limited.client(), tmp_path / "first"
    runs = [start(client, do="wait", gate=str(one)) for one in [first_gate] + [gate] * 4]

    def have_begun():
        return [number for number, (_, run) in enumerate(runs) if limited.notes(run)]

    until(lambda: len(have_begun()) == 2)
    metrics = until(lambda: (m := limited.metrics())["surestep_runs running"] == 2 and m)
    assert metrics["surestep_runs pending"] == 3 and metrics["surestep_queue_oldest_seconds"] > 0
    client.runs.cancel(*runs[2], wait=True)
    first_gate.touch()
    until(lambda: len(have_begun()) > 2)
    assert have_begun() == [0, 1, 3]
    gate.touch()
    endings = [ending_of(client, *run) for run in runs]
    assert endings == ["success", "success", "interrupted", "success", "success"]


def test_the_projects_variables_hold_from_the_first_line_of_the_log(limited):
    assert json.loads(limited.log.splitlines()[0])["message"].startswith("The database is")


def test_runs_that_wait_for_other_runs_leave_their_places(limited):
    client = limited.client()
    for run in [start(client, "parent", depth=3) for _ in range(3)]:
        assert client.runs.join(*run)["log"] == ["leaf", 1, 2, 3]


def test_stuck_runs_time_out_and_hold_neither_their_threads_nor_the_servers(tmp_path, gate):
    """There are more stuck sync nodes than the server has OS threads for nodes."""
    with Served(tmp_path, tmp_path / "db", "--run-timeout", 3, BG_JOB_TIMEOUT_SECS="900") as server:
        client = server.ready().client()
        inputs = [{"do": "wait", "gate": str(gate)}, *[{"thread_gate": str(gate)}] * 70]
        batch = [{"assistant_id": "act", "input": i, "on_completion": "keep"} for i in inputs]
        runs = [(run["thread_id"], run["run_id"]) for run in client.runs.create_batch(batch)]
        assert {ending_of(client, *run) for run in runs} == {"timeout"}
        assert "time limit of 3 seconds" in client.runs.join(*runs[1])["__error__"]["message"]
        thread = runs[1][0]
        values = client.runs.wait(thread, "act", input={"thread_gate": "."})
        assert values["log"] == ["on_loop", "on_loop", "in_thread"]
        gate.touch()  # The node that was left behind returns now, and must store nothing.
        assert client.runs.wait(thread, "act", input={})["log"][3:] == ["on_loop", "in_thread"]


@pytest.mark.parametrize("text", ["ten", "-1", "nan", "1e99"])
@pytest.mark.parametrize("variable", VARIABLES)
def test_a_variable_that_cannot_be_read_is_named(variable, text, monkeypatch):
    monkeypatch.setenv(variable, text)
    with pytest.raises(ConfigError, match=f"{variable} must be .*{text}"):
        create_app({}, InMemorySaver())


def test_arguments_come_before_variables_and_a_timeout_of_zero_is_none(monkeypatch):
    for variable in VARIABLES:
        monkeypatch.setenv(variable, "7")
    settings = create_app({}, InMemorySaver(), concurrency=3, run_timeout=0).services.settings
    assert (settings.concurrency, settings.run_timeout, settings.grace) == (3, None, 7)


@pytest.mark.parametrize("command", ["serve", "worker", "fleet"])
def test_a_flag_that_cannot_be_read_is_named(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--concurrency", "0"])
    assert "--concurrency: must be a whole number" in capsys.readouterr().err
