"""The environment variables of LangGraph's server. Nothing here connects to a database."""

import pytest
from starlette.testclient import TestClient

from surestep.checkpoint.sqlite import SqliteSaver
from surestep.server import ConfigError, create_app
from surestep.server._environment import choose_database, pool_options, with_http_variables

ONE, TWO = (f"postgresql://ann:hush@127.0.0.1/{name}" for name in ("one", "two"))


@pytest.fixture
def choose(tmp_path, monkeypatch, caplog):
    def choose(given=None, *, is_aegra=False, **variables):
        monkeypatch.setattr("os.environ", variables)
        return choose_database(given, tmp_path, is_aegra=is_aegra)

    caplog.set_level("INFO")
    yield choose
    monkeypatch.undo()


@pytest.mark.parametrize("name", ["DATABASE_URI", "POSTGRES_URI", "POSTGRES_URI_CUSTOM"])
def test_the_log_names_the_database_but_not_its_password(choose, caplog, name):
    assert choose(**{name: ONE}) == ONE
    assert f"dbname=one), named by {name}" in caplog.text and "hush" not in caplog.text


def test_a_variable_that_is_passed_over_is_named(choose, caplog):
    assert choose(POSTGRES_URI=TWO, DATABASE_URI=ONE) == ONE
    assert "POSTGRES_URI is not used" in caplog.text
    assert choose("own.db", DATABASE_URI=ONE) == "own.db"
    assert "since --db comes first" in caplog.text
    assert choose(DATABASE_URI="sqlite:///shop.db").endswith("server.db")
    assert "another kind of database" in caplog.text


def test_database_url_counts_only_for_aegra(choose, caplog):
    assert choose(DATABASE_URL=ONE, is_aegra=True) == ONE
    assert choose(DATABASE_URL=ONE).endswith("server.db")
    assert "DATABASE_URL is not used" in caplog.text


def test_a_mistyped_url_does_not_fall_back_on_the_local_file(choose):
    with pytest.raises(ConfigError, match="DATABASE_URI must be a postgresql:// URL"):
        choose(DATABASE_URI="postgress://127.0.0.1/one")


def test_threads_in_the_local_file_do_not_vanish_without_a_word(choose, caplog):
    with (
        SqliteSaver(local := choose()) as saver,
        TestClient(create_app({}, saver), base_url="http://localhost") as http,
    ):
        http.post("/threads").raise_for_status()
    choose(DATABASE_URI=ONE)
    assert f"The threads in {local} (1) are not served" in caplog.text


def test_variables_for_http_and_the_pool(monkeypatch):
    monkeypatch.setenv("MOUNT_PREFIX", "/api")
    monkeypatch.setenv("CORS_CONFIG", '{"max_age": 5}')
    monkeypatch.setenv("LANGGRAPH_POSTGRES_POOL_MAX_SIZE", "20")
    assert with_http_variables({}) == {"mount_prefix": "/api", "cors": {"max_age": 5}}
    assert pool_options() == {"pool_size": 10}
    monkeypatch.setenv("CORS_CONFIG", "{")
    with pytest.raises(ConfigError, match="CORS_CONFIG is not valid JSON"):
        with_http_variables({})
