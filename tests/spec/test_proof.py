"""What can be checked of spec/proof without Lean. `make prove` checks the rest."""

import os
import re
import subprocess
import sys

import pytest

from spec.bugs import find
from spec.checks import Failure
from spec.graphs import Graph
from spec.proof import bugs, steps, traces
from spec.proof.cases import REFUSED, Case, compare
from spec.proof.lean import FOLDER, ROOT


@pytest.mark.parametrize("bug", bugs.IN_CODE, ids=lambda bug: bug.name)
def test_each_bug_can_still_be_planted_in_the_code(bug):
    path = find(bug, ROOT / "src")
    compile(path.read_text("utf-8").replace(bug.old, bug.new), path, "exec")


@pytest.mark.parametrize("bug", bugs.IN_MODEL + bugs.AGAINST_THEOREMS, ids=lambda bug: bug.name)
def test_each_bug_can_still_be_planted_in_the_model(bug):
    assert bugs.find_in_model(bug, FOLDER).suffix == ".lean"


def test_the_readme_lists_exactly_the_promises():
    promises = re.findall(
        r"^def Promise\.(\w+)", (FOLDER / "Promises.lean").read_text("utf-8"), re.M
    )
    rows = (
        (ROOT / "spec" / "README.md").read_text("utf-8").split("## What holds")[1].split("\n## ")[0]
    )
    proved = "".join(row.split("|")[2] for row in rows.splitlines() if row.startswith("|"))
    assert set(re.findall(r"`(\w+)`", proved)) == set(promises)


def test_the_traces_reach_every_action_of_the_model():
    model = (FOLDER / "Model" / "Engine.lean").read_text("utf-8")
    declaration = model.split("inductive Action")[1].split("\n\n")[0]
    reached = {event.action for case in traces.record(40, seed=1) for event in case.events}
    assert reached == set(re.findall(r"^  \| (\w+)", declaration, re.M))


def test_the_random_steps_reach_the_hard_cases():
    events = [event for case in steps.record(200, seed=1) for event in case.events]
    commits = [event for event in events if event.action == "commit"]
    checkpoints = [event.real for event in commits if event.real != REFUSED]
    assert len(checkpoints) < len(commits)
    assert any(len(event.fields["ns"]) >= 2 for event in commits)
    assert any(state["sends"] and state["arrived"] and state["deferred"] for state in checkpoints)


@pytest.mark.parametrize(
    ("real", "printed", "story"),
    [
        ([7], "[null, [8]]", "model: [8]\n  code:  [7]"),
        ([7], "[null]", f"model: {REFUSED}\n  code:  [7]"),
        (REFUSED, "[null, [8]]", f"model: [8]\n  code:  {REFUSED}"),
    ],
)
def test_a_disagreement_is_told_up_to_its_event(real, printed, story):
    case = Case("Case 1", Graph((), set(), [], set(), set(), set(), set()), {})
    case.add(0, "load")
    case.add(0, "hear", path=[]).expect(real, list)
    with pytest.raises(Failure) as failure:
        compare([sys.executable, "-c", f"input(); print({printed!r})"], [case])
    assert f'client 0: hear {{"path": []}}\n  {story}\n' in str(failure.value)


def test_prove_fails_without_lean_and_says_what_to_install(tmp_path):
    env = {**os.environ, "PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "spec.proof"]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "`lake` of Lean 4.33.0 on PATH, or `micromamba`" in done.stderr
