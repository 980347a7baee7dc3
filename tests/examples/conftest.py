import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import api  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.fixture
def run(tmp_path):
    """Run an example as a person would, and return the lines that it prints."""

    def run(name, *arguments, typed="", before=""):
        launch = (
            f"{before}\nimport runpy; runpy.run_path({str(EXAMPLES / name)!r}, None, '__main__')"
        )
        done = subprocess.run(
            [sys.executable, "-c", launch, *arguments],
            input=typed,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run
