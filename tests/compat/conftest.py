import os
import shutil
import site
import socket
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.fake_services import wait_until


def copy_environment(folder, leave_out=lambda name: False):
    """Make a virtual environment that links to what is installed here. Return its interpreter."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if not leave_out(entry.name):
            (packages / entry.name).symlink_to(entry)
    return str(folder / "bin" / "python")


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An interpreter with all that is installed here, except LangGraph's own distributions."""

    def is_langgraphs(name):
        others = ("langgraph_supervisor", "langgraph_swarm")
        return name.startswith("langgraph") and not name.startswith(others)

    return copy_environment(tmp_path_factory.mktemp("bare"), is_langgraphs)


@pytest.fixture
def own_python(tmp_path):
    """An interpreter with all that is installed here, whose environment a test may change."""
    return copy_environment(tmp_path / "environment")


@pytest.fixture(scope="session")
def mongo_url(tmp_path_factory):
    if shutil.which("mongod") is None:
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("mongod is not on the PATH (conda-forge has it, as mongodb)")
    folder = tmp_path_factory.mktemp("mongo")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = folder / "log"
    options = ["--bind_ip", "127.0.0.1", "--port", str(port), "--nounixsocket", "--dbpath", folder]
    with log.open("w") as out, subprocess.Popen(["mongod", *options], stdout=out) as server:
        try:
            wait_until(lambda: server.poll() or "Waiting for conn" in log.read_text(), "mongod", 90)
            assert server.poll() is None, log.read_text()[-2000:]
            yield f"mongodb://127.0.0.1:{port}"
        finally:
            server.kill()
