#!/usr/bin/env python3
"""Run a list of upstream tests against surestep or against LangGraph itself.

    python tests/conformance/run.py [--engine surestep|langgraph] [--list FILE] [pytest args]

A list has one id a line, "<suite>/tests/<file>::<test>"; "#" starts a comment line.
The tests come from pinned source distributions, fetched with pip on first use and
kept in a cache directory. Use -k to narrow a run: "-k test_time_travel -x --tb=long".

A listed test counts as passed only if it ran and passed: skipped, uncollected,
timed out and crashed tests all count as failed. On surestep, those in differences.txt
must fail. The exit status is 0 only if something passed and nothing was unexpected.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent

# suite -> (distribution, version, SHA-256 of its source archive)
SUITES = {
    "langgraph": (
        "langgraph",
        "1.3.6",
        "4e9efa2168ce3e9412f3f407c6c684d8a0356225a479a04f2359a41e377bb181",
    ),
    "prebuilt": (
        "langgraph-prebuilt",
        "1.2.0",
        "be81b0cc2784ab3d67be52e3c1d63bcaceaff96d8545f67891b80ed4e90cf601",
    ),
    "langchain": (
        "langchain",
        "1.7.1",
        "764a3f4827b328217d213df3f3e984bc3af2ea74644a3a9bcffecf6329931cd1",
    ),
}

PYTEST_INI = """\
[pytest]
anyio_mode = auto
filterwarnings =
    ignore::pytest.PytestUnknownMarkWarning
"""

# Settings that would switch tracing on, change an engine default or change pytest.
DROPPED_ENV = ("LANGSMITH_", "LANGCHAIN_", "LANGGRAPH_", "PYTEST_")


def default_cache() -> Path:
    if chosen := os.environ.get("SURESTEP_CONFORMANCE_CACHE"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "surestep-conformance"


def fetch(suite: str, cache: Path) -> Path:
    """Return a directory holding the suite's tests/ folder and nothing else.

    The library source in the archive is left out on purpose: next to the tests it
    would be importable, and would shadow the engine under test.
    """
    name, version, digest = SUITES[suite]
    target = cache / f"{name}-{version}"
    if target.is_dir():
        return target
    cache.mkdir(parents=True, exist_ok=True)
    print(f"fetching {name} {version} into {cache}", flush=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        wanted = Path(scratch, "wanted.txt")
        wanted.write_text(f"{name}=={version} --hash=sha256:{digest}\n")
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        pip += ["--no-binary", name, "--dest", scratch, "-r", str(wanted)]
        if subprocess.run(pip).returncode:
            sys.exit(f"could not download {name} {version}")
        (archive,) = Path(scratch).glob("*.tar.gz")
        if hashlib.sha256(archive.read_bytes()).hexdigest() != digest:
            sys.exit(f"{archive.name} does not match its pinned hash")
        unpacked = Path(scratch, "unpacked")
        with tarfile.open(archive) as tar:
            for member in tar:
                parts = member.name.split("/")[1:]
                if member.isfile() and parts[:1] == ["tests"] and ".." not in parts:
                    path = unpacked.joinpath(*parts)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(tar.extractfile(member).read())
        if not target.is_dir():  # a parallel run may have got there first
            shutil.move(unpacked, target)
    return target


def read_list(path: Path) -> dict[str, list[str]]:
    by_suite: dict[str, list[str]] = defaultdict(list)
    lines = (line.strip() for line in path.read_text(encoding="utf-8").splitlines())
    for line in dict.fromkeys(lines):
        if not line or line.startswith("#"):
            continue
        suite, _, test = line.partition("/")
        if suite not in SUITES or "::" not in test:
            sys.exit(f"{path}: not a test id: {line}")
        by_suite[suite].append(test)
    return by_suite


def run_pytest(
    root: Path, tests: list[str], options: argparse.Namespace, extra: list[str]
) -> tuple[int, dict[str, str]]:
    """Run one pytest process; return its exit status and each test's last state."""
    with tempfile.TemporaryDirectory() as scratch:
        ini, job, log = (Path(scratch, n) for n in ("pytest.ini", "job.json", "log"))
        ini.write_text(PYTEST_INI)
        log.touch()
        settings = {"engine": options.engine, "timeout": options.timeout}
        job.write_text(json.dumps({**settings, "root": str(root), "tests": tests, "log": str(log)}))
        env = {k: v for k, v in os.environ.items() if not k.startswith(DROPPED_ENV)}
        inherited = env.get("PYTHONPATH", "").split(os.pathsep)
        paths = [str(HERE), *(os.path.abspath(p) for p in inherited if p)]
        env["PYTHONPATH"] = os.pathsep.join(paths)
        env["PYTHONPYCACHEPREFIX"] = str(root.parent / "bytecode")
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        env["CONFORMANCE_JOB"] = str(job)
        command = [sys.executable, "-m", "pytest", "-c", str(ini), f"--rootdir={root}"]
        # Ours goes last, so that its anyio_backend fixture overrides anyio's.
        for plugin in ("anyio.pytest_plugin", "pytest_mock", "conformance_plugin"):
            command += ["-p", plugin]
        command += ["-p", "no:cacheprovider", "-p", "no:faulthandler", "--noconftest"]
        command += ["--assert=plain", "--continue-on-collection-errors"]
        command += ["-q", "--tb=short", "--disable-warnings", *extra]
        command += dict.fromkeys(test.partition("::")[0] for test in tests)
        status = subprocess.run(command, cwd=root, env=env).returncode
        return status, dict(json.loads(line) for line in log.read_text().splitlines())


def run_suite(
    root: Path, tests: list[str], options: argparse.Namespace, extra: list[str]
) -> dict[str, str]:
    """Run the tests, starting pytest again after any test that takes it down."""
    results: dict[str, str] = {}
    while tests:
        status, states = run_pytest(root, tests, options, extra)
        died = [test for test, state in states.items() if state == "started"]
        results |= states | dict.fromkeys(died, "crashed or hung")
        tests = [test for test in tests if test not in results]
        if not died or status == 2:  # 2: interrupted by the user
            break
    return results | dict.fromkeys(tests, "not run")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--engine", default="surestep", choices=["surestep", "langgraph"])
    parser.add_argument("--list", type=Path, default=HERE / "given.txt", metavar="FILE")
    parser.add_argument("--timeout", type=float, default=30, help="seconds per test")
    parser.add_argument("--cache-dir", type=Path, default=default_cache())
    parser.add_argument("--report", type=Path, help="write {id: outcome} as JSON here")
    options, extra = parser.parse_known_args()

    began = time.monotonic()
    results: dict[str, str] = {}
    for suite, tests in read_list(options.list).items():
        root = fetch(suite, options.cache_dir.resolve())
        for test, state in run_suite(root, tests, options, extra).items():
            if state != "deselected":
                results[f"{suite}/{test}"] = state
    if options.report:
        options.report.write_text(json.dumps(results, indent=0, sort_keys=True))

    print(f"\nengine {options.engine}, {time.monotonic() - began:.0f} s")
    different = read_list(HERE / "differences.txt") if options.engine == "surestep" else {}
    return judge(results, {f"{suite}/{test}" for suite in different for test in different[suite]})


def judge(results: dict[str, str], different: set[str]) -> int:
    """Print the outcome, and return the exit status."""
    by_file: dict[str, list[bool]] = defaultdict(list)
    for test, state in sorted(results.items()):
        by_file[test.partition("::")[0]].append(state == "passed")
    for file, outcomes in by_file.items():
        print(f"{sum(outcomes):5d} / {len(outcomes):<5d} {file}")
    unexpected = [
        test
        for test, state in sorted(results.items())
        if state != ("failed" if test in different else "passed")
    ]
    for test in unexpected:
        print(f"{results[test]}: {test}" + " (listed in differences.txt)" * (test in different))
    passed = list(results.values()).count("passed")
    print(f"{passed} passed, {len(results) - passed} failed, {len(unexpected)} unexpected")
    return 0 if passed and not unexpected else 1


if __name__ == "__main__":
    sys.exit(main())
