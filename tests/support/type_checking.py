"""Runs the type checkers that users have."""

import subprocess
import sys

from tests.support.fake_services import child_env

CHECKERS = ("mypy", "pyright")


def complaints(checker, files, folder, python=sys.executable):
    """Return what a checker says against the files, or "". ``folder`` takes its cache."""
    options = {
        "mypy": ["--strict", "--follow-imports=silent", "--python-executable", python],
        "pyright": ["--pythonpath", python],
    }
    command = [sys.executable, "-m", checker, *options[checker], *files]
    # Without this variable, pyright's launcher asks the network for a newer version.
    environment = child_env(PYRIGHT_PYTHON_IGNORE_WARNINGS="1")
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr if done.returncode else ""
