"""Runs collected tests in a fork, so that each mutant starts from the same warm process."""

import os
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol


class _ExitAtFailure:
    """Spares pytest the work of describing a failure."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if call.excinfo:
            os._exit(1)


def run_test(item, limit, send):
    """In a fork: run a test, and end the process if it fails or spins."""
    send((item.nodeid, limit))
    signal.setitimer(signal.ITIMER_PROF, limit / 3)
    runtestprotocol(item, log=False)
    signal.setitimer(signal.ITIMER_PROF, 0)


def in_fork(config, work):
    """Call ``work(send)`` in a fork. Return its result and None, or None and the test that failed.

    A test that outlasts its limit has failed.
    """
    reader, writer = Pipe(duplex=False)
    folder = tempfile.mkdtemp(prefix="surestep-mutation-")
    if not (pid := os.fork()):
        try:
            os.setpgid(0, 0)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            config._tmp_path_factory._basetemp = Path(folder)
            config.pluginmanager.register(_ExitAtFailure())
            writer.send((None, work(writer.send)))
        except Exception as error:
            writer.send((None, RuntimeError(f"The runner failed: {error!r}")))
        finally:
            os._exit(0)
    writer.close()
    test, limit = None, 60
    try:
        with suppress(EOFError):
            while reader.poll(limit):
                started, value = reader.recv()
                if isinstance(value, Exception):
                    raise value
                if not started:
                    return value, None
                test, limit = started, value
        return None, test
    finally:
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        reader.close()
        shutil.rmtree(folder, ignore_errors=True)


def stopwatch():
    """Return a function that gives the CPU seconds and the seconds that have passed since now."""
    cpu, wall = time.process_time(), time.monotonic()
    return lambda: (time.process_time() - cpu, time.monotonic() - wall)
