"""Bugs to plant in the code, the model and the proofs, to show that each check can fail."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from spec.bugs import BUGS, Bug, find
from spec.checks import Failure
from spec.proof import steps, traces
from spec.proof.cases import DISAGREE, compare
from spec.proof.lean import BUILD, FOLDER, ROOT, lake

_CASES = {"steps": 300, "traces": 100}
"""How many cases each tie is given to catch a bug."""
_RECORD = {"steps": steps.record, "traces": traces.record}


def _known(name, check):
    [bug] = [bug for bug in BUGS if bug.name == name]
    return bug._replace(check=check)


IN_CODE = [
    _known("a join fires early", "steps"),
    _known("a deferred node does not wait for Sends", "steps"),
    _known("a subgraph hands back its parent's writes", "steps"),
    _known("a subgraph's echo competes", "steps"),
    Bug("an echo undoes a Command", "if changed in outcome.echoes:", "if False:", "steps"),
    _known("a saved task runs again", "traces"),
    _known("the first answer stands", "traces"),
    _known("a task is reported before it is saved", "traces"),
    _known("two questions share an id", "traces"),
]

IN_MODEL = [
    Bug("a join fires on any source", "join.sources.all fun", "join.sources.any fun", "steps"),
    Bug("a reducer's arguments are swapped", "(reducer · write)", "(reducer write ·)", "steps"),
    Bug(
        "the first answer stands",
        "if thread.isOpen question then",
        "if thread.isOpen question ∧ (thread.answers question).isNone then",
        "traces",
    ),
]

AGAINST_THEOREMS = [
    Bug(
        "the model shows before it saves",
        "(me.copy.outcome ns task).map",
        "(if let some (.finished r) := me.jobs (task :: ns)"
        " then some (outcomeOf task r.view r.reply) else me.copy.outcome ns task).map",
        "Proofs.Clients",
    ),
    Bug(
        "the model writes without the fence",
        "if w.isCurrent me then",
        "if me.revision.isSome then",
        "Proofs.Clients",
    ),
    Bug(
        "the model hands back a parent's own values",
        "else final.wrote.filter (!schema.isPlain ·.key) ++",
        "else values.filter (!schema.isPlain ·.key) ++",
        "Proofs.Merging",
    ),
]

CHEATS = {
    "theorem unfinished : False := sorry": "unfinished rests on the axiom sorryAx",
    "axiom wish : False": "wish rests on the axiom wish",
    "theorem compiled : 2 ^ 9 = 512 := by native_decide": "compiled rests on the axiom",
    "@[implemented_by Nat.succ] def swapped (n : Nat) := n": "in the place of swapped",
    "def Surestep.Promise.Unproved : Prop := False": "Unproved has no proof",
    "def Surestep.Promise.Bare : Prop := True\n"
    "theorem bare : Surestep.Promise.Bare := trivial": "Bare has no example",
}
"""What Audit.lean must say of each declaration."""


def find_in_model(bug, folder):
    paths = [*folder.glob("Model/*.lean")]
    found = [path for path in paths for _ in range(path.read_text("utf-8").count(bug.old))]
    if len(found) != 1:
        raise LookupError(f"{bug.old!r} occurs {len(found)} times in the model, not once.")
    return found[0]


def _replace(path, old, new):
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


@contextmanager
def _copy_of_proof():
    with tempfile.TemporaryDirectory(prefix="surestep-proof-") as root:
        ignore = shutil.ignore_patterns("bin")
        shutil.copytree(BUILD, root / BUILD.relative_to(ROOT), ignore=ignore)
        yield shutil.copytree(FOLDER, root / FOLDER.relative_to(ROOT))


@contextmanager
def _model_with(bug):
    """Yield a folder in which the model and the promises still compile, with the bug."""
    with _copy_of_proof() as folder:
        _replace(find_in_model(bug, folder), bug.old, bug.new)
        lake("build", "Promises", folder=folder)
        yield folder


def _caught(pattern, output):
    if found := re.search(pattern, output):
        return found[0]
    raise Failure(f"{output[-2000:]}\nThe bug was not caught.")


def _failure_of(check, *arguments, **keywords):
    try:
        check(*arguments, **keywords)
    except Failure as failure:
        return str(failure)
    return ""


def in_code(bug):
    with tempfile.TemporaryDirectory(prefix="surestep-mutant-") as root:
        source = shutil.copytree(ROOT / "src", Path(root, "src"))
        _replace(find(bug, source), bug.old, bug.new)
        options = [bug.check, f"--{bug.check}", str(_CASES[bug.check]), "--jobs", "1"]
        done = subprocess.run(
            [sys.executable, "-m", "spec.proof", *options],
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": str(source)},
            capture_output=True,
            text=True,
        )
    return _caught(f"{DISAGREE}.*", done.stdout + done.stderr)


def in_model(bug):
    """The model is interpreted here, since linking it would take longer than running it."""
    cases = _RECORD[bug.check](_CASES[bug.check], seed=1)
    with _model_with(bug) as folder:
        command = ["lake", "--dir", folder, "env", "lean", "--run", folder / "Main.lean"]
        return _caught(f"{DISAGREE}.*", _failure_of(compare, command, cases))


def against_theorems(bug):
    with _model_with(bug) as folder:
        output = _failure_of(lake, "build", bug.check, folder=folder)
    return "The proof fails at " + _caught(rf"{bug.check}\.lean:\d+", output)


def cheats():
    with _copy_of_proof() as folder:
        _replace(folder / "Audit.lean", "#eval audit", "\n".join([*CHEATS, "#eval audit"]))
        output = _failure_of(lake, "env", "lean", "Audit.lean", folder=folder)
    return f"The audit refuses {len([_caught(said, output) for said in CHEATS.values()])} of them."
