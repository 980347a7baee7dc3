"""A throw-away Postgres cluster on loopback, started when a test first asks for it."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def find_programs():
    """Return the folder of the server's programs, which Debian keeps off the PATH."""
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    return Path(found[-1]).resolve().parent if found[-1] else None


class Cluster:
    """Use it in a ``with`` block. ``settings`` are the server's, such as ``fsync="on"``."""

    def __init__(self, **settings):
        self._programs = find_programs()
        self._settings = {"fsync": "off", "max_connections": 200, **settings}
        self._names = (f"test_{number}" for number in itertools.count())
        # Postgres refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="surestep-pg-", dir=self._user and "/tmp"))
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        with open(self.folder / "data" / "postgresql.conf", "a") as file:
            for name, value in {**self._settings, **settings, "port": self.port}.items():
                file.write(f"{name} = '{value}'\n")
        self.start()
        return self

    def __exit__(self, *exc_info):
        try:
            self.stop()
        finally:
            shutil.rmtree(self.folder)

    def _run(self, program, *arguments, **options):
        command = [self._programs / program, "-D", self.folder / "data", *arguments]
        done = subprocess.run(
            command, user=self._user, cwd=self.folder, capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self, **options):
        """Start the server and wait for it. ``options`` go to `subprocess.run`."""
        self._run("pg_ctl", "start", "-w", "-l", self.folder / "log", **options)

    def stop(self, mode="immediate"):
        """Stop the server, by default as abruptly as a crash."""
        if (self.folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-w", "-m", mode)

    def restart(self, mode="immediate"):
        self.stop(mode)
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def create_database(self):
        """Return the URL of a new, empty database."""
        name = next(self._names)
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture(scope="session")
def postgres():
    """The cluster. A test that stops it must start it again."""
    if find_programs() is None:
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("Postgres is not installed (on Debian: apt-get install postgresql)")
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty database."""
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)
