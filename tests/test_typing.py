"""A user's typed program passes a strict type checker, and runs."""

import runpy
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(__file__).parent / "support" / "typed_program.py"


def test_program_passes_strict_mypy(pytestconfig):
    cache = pytestconfig.cache.mkdir("mypy")
    command = ["mypy", "--strict", "--follow-imports=silent", f"--cache-dir={cache}", PROGRAM]
    checked = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_program_runs():
    program = runpy.run_path(str(PROGRAM))
    assert program["total"].get_state(program["thread"]).values == 5
