"""What the environment variables of LangGraph's server mean to this server."""

from __future__ import annotations

import json
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from surestep._extras import needs_extra
from surestep._runs.records import Json
from surestep._storage.sql.addresses import is_postgres
from surestep.errors import StorageError
from surestep.server._errors import ConfigError, log

_DATABASES = ("DATABASE_URI", "POSTGRES_URI", "POSTGRES_URI_CUSTOM", "DATABASE_URL")
"""In the order in which they count."""
_POOL_SIZE = "LANGGRAPH_POSTGRES_POOL_MAX_SIZE"
_WITHOUT_EFFECT = (
    *("BG_JOB_ISOLATED_LOOPS", "BG_JOB_MAX_RETRIES", "RESUMABLE_STREAM_TTL_SECONDS", "LOG_COLOR"),
    *("REDIS_URI_CUSTOM", "REDIS_CLUSTER", "REDIS_KEY_PREFIX", "REDIS_MAX_CONNECTIONS"),
    *("LANGGRAPH_AUTH_TYPE", "LANGGRAPH_CLOUD_LICENSE_KEY", "LANGGRAPH_SERVER_HOST"),
    *("LS_DEFAULT_CHECKPOINTER_BACKEND", "LS_MONGODB_URI"),
    *("REDIS_STREAM_READ_MAX_CONNECTIONS", "FF_OPTIMIZED_STREAMING", "FF_PROFILE_IMPORTS"),
    *("AGENT_POSTGRES_IAM_AUTH_PROVIDER", "AGENT_REDIS_IAM_AUTH_PROVIDER", "LS_CHECKPOINT_DELETE"),
    *("LANGGRAPH_API_URL", "DEFAULT_A2A_ASSISTANT_ID", "LSD_CACHE_PACKAGES_DISTRIBUTIONS"),
    "LANGGRAPH_THREAD_HISTORY_MAX_STATE_BYTES",
    *("DD_API_KEY", "LS_OTEL_INSTRUMENT", "LS_APM_OTEL_ENABLED"),
    # LangGraph's images carry the sections of langgraph.json in these.
    *("LANGSERVE_GRAPHS", "LANGGRAPH_AUTH", "LANGGRAPH_HTTP", "LANGGRAPH_STORE"),
    *("LANGGRAPH_CHECKPOINTER", "LANGGRAPH_THREAD_TTL", "LANGGRAPH_WEBHOOKS"),
)


def warn_of_variables_without_effect(*, is_fleet: bool) -> None:
    unused = _WITHOUT_EFFECT if is_fleet else ("REDIS_URI", *_WITHOUT_EFFECT)
    if names := [name for name in unused if os.environ.get(name)]:
        log.warning("These variables have no effect on the server: %s.", ", ".join(names))


def with_http_variables(http: Json) -> Json:
    """Return the ``http`` section with what MOUNT_PREFIX and the CORS variables say."""
    if prefix := os.environ.get("MOUNT_PREFIX"):
        http = http | {"mount_prefix": prefix}
    if text := os.environ.get("CORS_CONFIG"):
        try:
            return http | {"cors": json.loads(text)}
        except ValueError as error:
            raise ConfigError(f"CORS_CONFIG is not valid JSON: {error}.") from None
    if origins := os.environ.get("CORS_ALLOW_ORIGINS"):
        if http.get("cors"):
            log.warning("CORS_ALLOW_ORIGINS has no effect, since the project has http.cors.")
        else:
            listed = [origin.strip() for origin in origins.split(",")]
            cors = {"allow_origins": listed, "allow_credentials": "*" not in listed}
            return http | {"cors": cors}
    return http


def pool_options() -> Json:
    """The saver and the store have a pool each, and share the limit."""
    if not (text := os.environ.get(_POOL_SIZE)):
        return {}
    if not text.isdecimal() or int(text) < 2:
        raise ConfigError(f"{_POOL_SIZE} must be a whole number of at least 2, not {text!r}.")
    return {"pool_size": int(text) // 2}


def choose_database(given: str | None, folder: Path, *, is_aegra: bool) -> str:
    """Return the database to use. Log which it is, and what was passed over."""
    local = folder / ".surestep" / "server.db"
    database, named_by, passed_over = given, "--db", []
    for name in filter(os.environ.get, _DATABASES):
        if database:
            passed_over.append((name, f"{named_by} comes first"))
        elif reason := _why_not(name, is_aegra):
            passed_over.append((name, reason))
        else:
            database, named_by = os.environ[name], name
    try:
        described = _describe(database or str(local))
    except StorageError as error:
        raise ConfigError(f"{named_by}: {error}") from None
    log.info("The database is %s%s.", described, f", named by {named_by}" if database else "")
    for name, reason in passed_over:
        if os.environ[name] != database:
            log.warning("%s is not used for the server's database, since %s.", name, reason)
    if not database:
        return _prepared(local)
    if os.path.realpath(database) != os.path.realpath(local) and (count := _threads_in(local)):
        log.warning(
            "The threads in %s (%d) are not served from this database. To serve them, pass --db %s",
            *(local, count, local),
        )
    return database


def _why_not(name: str, is_aegra: bool) -> str | None:
    """Return why a variable is taken for the application's own, and not for the server's."""
    if name == "DATABASE_URL" and not is_aegra:
        return "it is often the application's own. To use it, set DATABASE_URI or pass --db"
    value = os.environ[name]
    with suppress(StorageError):
        if is_postgres(value):
            return None
    scheme, is_url, _ = value.partition("://")
    if is_url and scheme.startswith(("sqlite", "mysql", "mariadb", "mongodb", "mssql", "oracle")):
        return "it names another kind of database than Postgres"
    raise ConfigError(f"{name} must be a postgresql:// URL. Correct it, or pass --db.")


def _describe(database: str) -> str:
    if not is_postgres(database):
        return f"the SQLite file {database}"
    with needs_extra("postgres", "A Postgres database"):
        from surestep._storage.sql.sources import parse_url
    named = parse_url(database)
    shown = [f"{key}={named[key]}" for key in ("service", "host", "port", "dbname") if key in named]
    return f"Postgres ({' '.join(shown)})"


def _prepared(local: Path) -> str:
    try:
        local.parent.mkdir(mode=0o700, exist_ok=True)
        (local.parent / ".gitignore").write_text("*\n")
    except OSError as error:
        raise ConfigError(
            f"Cannot make {local.parent}: {error.strerror}. Name a database."
        ) from None
    return str(local)


def _threads_in(file: Path) -> int:
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
            [(count,)] = connection.execute("SELECT count(*) FROM surestep_server_threads")
    except sqlite3.Error:  # No server has used the file.
        return 0
    return int(count)
