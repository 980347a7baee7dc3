"""Runs the commands of examples/deployed without Docker. It installs, so `make rehearsal` runs it.

A folder stands for the image, with a new virtual environment as its Python. The server listens on
a free loopback port, and the test's own Postgres stands for the compose file's.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from langgraph_sdk import get_sync_client

from surestep._runs.limits import LIMITS
from surestep.cli._process import AFTER_GRACE
from tests.support.fleet import Program, free_port
from tests.support.postgres import find_programs
from tests.support.serving import PATIENCE, status_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "deployed"
SECRETS = {"POSTGRES_PASSWORD": "password", "API_TOKEN": "token"}


class Image:
    def __init__(self, root, context, dockerfile, port):
        subprocess.run([sys.executable, "-m", "venv", root / "python"], check=True)
        self.env = {"PATH": f"{root}/python/bin:/usr/bin:/bin"}
        pips = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        pips["PIP_COMPILE"] = "false"  # It would double the time of the install.
        text = (context / dockerfile).read_text().replace("\\\n", "")
        text = text.replace("0.0.0.0", "127.0.0.1").replace("2024", str(port))
        for instruction, rest in re.findall(r"^([A-Z]+) (.*)", text, re.M):
            match instruction:
                case "WORKDIR":
                    (folder := root / rest.lstrip("/")).mkdir()
                    self.folder = folder
                case "COPY":
                    *patterns, target = rest.split()
                    for pattern in patterns:
                        _copy([*context.glob(pattern)], self.folder / target)
                case "RUN":
                    subprocess.run(rest, shell=True, cwd=folder, env=pips | self.env, check=True)
                case "ENV":
                    self.env |= dict(pair.split("=") for pair in shlex.split(rest))
                case "HEALTHCHECK":
                    self.health_check = json.loads(rest.partition("CMD")[2])
                case "CMD":
                    self.command = json.loads(rest)
                case _:
                    assert instruction in ("FROM", "USER", "EXPOSE")

    def is_healthy(self):
        return subprocess.run(self.health_check, env=self.env, capture_output=True).returncode == 0


def _copy(sources, target):
    assert sources
    target.mkdir(exist_ok=True)
    for source in sources:
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)


@pytest.mark.timeout(900)
def test_the_image_builds_and_serves_as_the_compose_file_starts_it(postgres, tmp_path):
    text = (EXAMPLE / "compose.yaml").read_text()
    text = re.sub(r"\$\{(\w+):\?\}", lambda found: SECRETS[found[1]], text)
    text = text.replace("@postgres:5432/", f"@127.0.0.1:{postgres.port}/")
    server, database = map(yaml.safe_load(text)["services"].get, ("server", "postgres"))
    assert int(server["stop_grace_period"].rstrip("s")) > LIMITS["grace"].default + AFTER_GRACE

    _, program, *arguments = database["healthcheck"]["test"]
    is_ready = [find_programs() / program, *arguments, "--port", str(postgres.port)]
    subprocess.run(is_ready, check=True)

    build, port = server["build"], free_port()
    image = Image(tmp_path, EXAMPLE / build["context"], build["dockerfile"], port)
    env = image.env | server["environment"]

    def client(token):
        headers = {"Authorization": f"Bearer {token}"}
        url = f"http://127.0.0.1:{port}"
        return get_sync_client(url=url, api_key=None, headers=headers, timeout=PATIENCE)

    assert not image.is_healthy()
    with Program(image.command, "Serving", cwd=image.folder, env=env) as container:
        container.ready()
        assert image.is_healthy()
        assert status_of(client("guess").threads.create) == 401
        thread = client("token").threads.create()["thread_id"]
        paused = client("token").runs.wait(thread, "orders", input={"item": "lamp"})
        assert paused["__interrupt__"][0]["value"] == "Buy a lamp?"
        container.process.terminate()
        assert container.process.wait(PATIENCE) == 0
        lines = [json.loads(line) for line in container.log.splitlines()]
        assert "ERROR" not in {line["level"] for line in lines}
        assert "password" not in container.log

        container.launch().ready()
        assert client("token").runs.wait(thread, "orders", command={"resume": True})["approved"]
    assert not (image.folder / ".surestep").exists(), "the user nobody could not write there"
