"""The savers pass langgraph-checkpoint-conformance, which sees them through the alias."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, sys
import surestep.compat
surestep.compat.install()
from langgraph.checkpoint.conformance import checkpointer_test, validate
from tests.support.savers import open_saver

@checkpointer_test(name="surestep")
async def saver():
    async with open_saver(sys.argv[1]) as opened:
        yield opened

report = asyncio.run(validate(saver))
for name, result in report.results.items():
    print(name, result.detected, result.tests_passed, result.tests_failed, *result.failures)
"""
CAPABILITIES = "put put_writes get_tuple list delete_thread delete_for_runs copy_thread prune"


def test_conformance(location, pytestconfig):
    pytest.importorskip("langgraph.checkpoint.conformance")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, location],
        capture_output=True,
        text=True,
        cwd=pytestconfig.rootpath,
    )
    assert done.returncode == 0, done.stderr
    results = {name: rest for name, *rest in map(str.split, done.stdout.strip().split("\n"))}
    for capability in CAPABILITIES.split():
        detected, passed, failed, *_ = results[capability]
        assert (detected, failed) == ("True", "0") and int(passed) > 0, done.stdout
