from pathlib import Path

import pytest

from spec.bugs import BUGS, Bug, find

SOURCE = Path(__file__).parents[2] / "src"


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_each_bug_can_still_be_planted(bug):
    path = find(bug, SOURCE)
    compile(path.read_text("utf-8").replace(bug.old, bug.new), path, "exec")


@pytest.mark.parametrize("text", ["", "x = 1\nx = 1\n"])
def test_a_bug_with_no_single_place_is_refused(tmp_path, text):
    (tmp_path / "module.py").write_text(text)
    with pytest.raises(LookupError, match="no longer applies"):
        find(Bug("off by one", "x = 1", "x = 2"), tmp_path)
