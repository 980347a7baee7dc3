"""A difference is accepted only if the manual tells users of it."""

import re
from pathlib import Path

from tests.comparison.accepted import RULES


def test_the_manual_has_a_row_for_each_accepted_difference_and_no_other():
    manual = (Path(__file__).parents[2] / "docs" / "differences.md").read_text("utf-8")
    section = manual.partition("\n## The server\n")[2].partition("\n## ")[0]
    rows = set(re.findall(r"^\| (.+?) \|", section, re.MULTILINE)) - {"Subject", "---"}
    assert rows == {rule.subject for rule in RULES}
