"""Savers and stores from other packages give the results of the built-in ones."""

import subprocess
import sys
from pathlib import Path

import langgraph.checkpoint.sqlite
import pytest

from tests.support.fake_services import child_env

ROOT = Path(__file__).parents[2]
PYTHONS = {"langgraph": [sys.executable], "surestep": [sys.executable, "-m", "surestep", "run"]}
with_and_without_the_alias = pytest.mark.parametrize("base", PYTHONS)


def exercise(base, package, place, **environment):
    command = [*PYTHONS[base], "-m", "tests.compat.foreign", base, package, place]
    done = subprocess.run(
        command, cwd=ROOT, env=child_env(**environment), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@with_and_without_the_alias
def test_sqlite(base, tmp_path):
    # Under the alias its name gives surestep's own saver, so use a copy by another name.
    installed = Path(langgraph.checkpoint.sqlite.__file__).parents[2]
    for file in installed.glob("*/sqlite/*.py"):
        copy = tmp_path / "langgraph" / file.parts[-3] / "theirs" / file.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        text = file.read_text().replace("checkpoint.sqlite", "checkpoint.theirs")
        copy.write_text(text.replace("store.sqlite", "store.theirs"))
    exercise(base, "theirs", str(tmp_path), PYTHONPATH=str(tmp_path))


@with_and_without_the_alias
def test_mongodb(base, mongo_url):
    exercise(base, "mongodb", mongo_url)
