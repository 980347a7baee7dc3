"""Type checkers accept a user's typed program, which also runs, and report a user's mistakes."""

import runpy
from pathlib import Path

import pytest

from tests.support.type_checking import CHECKERS, complaints

PROGRAM = Path(__file__).parent / "support" / "typed_program.py"
MISTAKES = PROGRAM.with_name("typed_mistakes.py")


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_checker_reports_the_mistakes_and_nothing_else(checker, pytestconfig):
    assert complaints(checker, [PROGRAM, MISTAKES], pytestconfig.cache.mkdir(checker)) == ""


def test_program_runs():
    program = runpy.run_path(str(PROGRAM))
    assert program["total"].get_state(program["thread"]).values == 5
