"""A throw-away Postgres cluster and pooler on loopback, started when a test first asks."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest


def find_programs():
    """Return the folder of the server's programs, which Debian keeps off the PATH."""
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    return Path(found[-1]).resolve().parent if found[-1] else None


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    """Use it in a ``with`` block. ``settings`` are the server's, such as ``fsync="on"``."""

    def __init__(self, **settings):
        self._programs = find_programs()
        self._settings = {"fsync": "off", "max_connections": 200, **settings}
        self._names = (f"test_{number}" for number in itertools.count())
        # Postgres refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.port = _free_port()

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


class Pooler:
    """PgBouncer in transaction mode, in front of a cluster. Use it in a ``with`` block."""

    PROGRAM = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")

    def __init__(self, cluster):
        self._cluster, self.port = cluster, _free_port()

    def __enter__(self):
        folder = self._cluster.folder
        (folder / "users").write_text('"postgres" ""\n')
        (folder / "pooler.ini").write_text(f"""
[databases]
* = host=127.0.0.1 port={self._cluster.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {self.port}
unix_socket_dir =
auth_type = trust
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = 4
max_client_conn = 500
server_round_robin = 1
server_login_retry = 1
""")
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop()

    def start(self):
        command = [self.PROGRAM, "-q", self._cluster.folder / "pooler.ini"]
        self._process = subprocess.Popen(command, user=self._cluster._user)
        while self._process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.01)
        raise RuntimeError("PgBouncer did not start.")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def in_front_of(self, url):
        return url.replace(f":{self._cluster.port}/", f":{self.port}/")


def _missing(message):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


@pytest.fixture(scope="session")
def pooler(postgres):
    if Pooler.PROGRAM is None:
        _missing("PgBouncer is not installed (on Debian: apt-get install pgbouncer)")
    with Pooler(postgres) as started:
        yield started


@pytest.fixture
def pgbouncer_url(pooler, postgres_url):
    """The URL of an empty database, behind a pooler in transaction mode."""
    return pooler.in_front_of(postgres_url)


@pytest.fixture(scope="session")
def postgres():
    """The cluster. A test that stops it must start it again."""
    if find_programs() is None:
        _missing("Postgres is not installed (on Debian: apt-get install postgresql)")
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty database."""
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)
