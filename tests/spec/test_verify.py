import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from spec import checks, scenarios
from spec.corruptions import lose_a_save
from spec.replay import explain

ROOT = Path(__file__).parents[2]
README = (checks.FOLDER / "README.md").read_text()


def test_verify_fails_without_java(tmp_path):
    env = {**os.environ, "PATH": str(tmp_path), "JAVA_HOME": ""}
    command = [sys.executable, "-m", "spec.verify"]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "TLC needs Java" in done.stderr


def test_a_rejected_trace_names_its_first_bad_event(tlc):
    [trace] = scenarios.record(1, seed=0)
    _, event = explain(checks.ENGINE, trace._replace(events=lose_a_save(trace.events)))
    assert event.startswith(('<<"Save"', '<<"Report"'))


def test_a_variant_that_breaks_nothing_is_noticed(tlc, tmp_path):
    harmless = tmp_path / "harmless.cfg"
    text = (checks.FOLDER / "broken" / "hang.cfg").read_text()
    harmless.write_text(text.replace("PROPERTY Progress", "INVARIANT Isolation"))
    with pytest.raises(checks.Failure, match="Isolation still holds"):
        checks.broken_model(harmless)


def test_each_checked_property_has_a_broken_variant():
    broken = {path.read_text().split()[-1] for path in checks.FOLDER.glob("broken/*.cfg")}
    for path in [*checks.FOLDER.glob("configs/*.cfg"), *checks.FOLDER.glob("deep/*.cfg")]:
        listed = re.split("INVARIANTS|PROPERTIES", path.read_text())[1:]
        assert set(" ".join(listed).split()) <= broken
    assert all(f"`{name}`" in README for name in broken)


def test_the_readme_names_code_that_exists():
    places = re.findall(r"`([\w/]+\.py):(\w+)`", README)
    assert places
    for path, name in places:
        source = (ROOT / "src" / "surestep" / path).read_text("utf-8")
        assert re.search(rf"(def|class) {name}\b", source), f"{path} has no {name}"
