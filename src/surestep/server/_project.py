"""Reads a langgraph.json, and makes the server that it describes."""

from __future__ import annotations

import asyncio
import inspect
import io
import json
import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import attrs
import dotenv
from dotenv.parser import parse_stream
from langgraph_sdk import Auth
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError

from surestep import compat
from surestep._runs.records import Json
from surestep._storage.sql.addresses import is_postgres
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.server import _environment
from surestep.server._aegra import auth as aegra
from surestep.server._app import Server, create_app
from surestep.server._database import Database
from surestep.server._errors import ConfigError, explain, log
from surestep.server._importing import Importer, is_found_in, path_in
from surestep.server._loopback import loopback
from surestep.server._restrictions import (
    refuse_restricting_variables,
    require_own_saver_to_restrict,
    require_own_store_to_encrypt,
)
from surestep.server._settings import Http, Section, ThreadTtl, Webhooks

_PathOrSection = BeforeValidator(lambda given: {"path": given} if isinstance(given, str) else given)
_FOR_BUILDS = frozenset(
    {"python_version", "node_version", "api_version", "base_image", "image_distro", "source"}
    | {"dockerfile_lines", "pip_config_file", "pip_installer", "keep_pkg_tools"}
    | {"_INTERNAL_docker_tag", "$schema"}
)
"""The keys that only editors and builders of images read."""


class GraphEntry(Section):
    path: str
    description: str | None = None


class AuthSection(Section):
    path: str
    disable_studio_auth: bool = True  # There is no way in for Studio.


class Index(Section):
    dims: PositiveInt
    embed: str
    fields: list[str] | None = None


class ItemTtl(Section):
    default_ttl: PositiveFloat | None = None
    refresh_on_read: bool = True
    sweep_interval_minutes: PositiveFloat | None = None


class StoreSection(Section):
    path: str | None = None
    index: Index | None = None
    ttl: ItemTtl | None = None
    scopes: dict[str, Annotated[list[str], Field(min_length=1)]] = {}


class Serde(Section):
    allowed_json_modules: Any = None
    allowed_msgpack_modules: Any = None
    pickle_fallback: bool = False


class SaverSection(Section):
    path: str | None = None
    backend: str | None = Field(default=None, pattern="^(default|custom)$")
    ttl: ThreadTtl = ThreadTtl()
    serde: Serde | None = None


class Project(Section):
    graphs: Annotated[dict[str, Annotated[GraphEntry, _PathOrSection]], Field(min_length=1)]
    dependencies: list[str] = []
    env: str | dict[str, str | int | float | bool] = {}
    auth: AuthSection | None = None
    http: Http = Http()
    store: StoreSection = StoreSection()
    checkpointer: SaverSection = SaverSection()
    webhooks: Webhooks = Webhooks()
    aegra: bool | None = None


def read_project(path: Path) -> Project:
    try:
        given = json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except ValueError as error:
        hint = "JSON allows no comments, trailing commas or single backslashes"
        raise ConfigError(f"{path} is not valid JSON: {error}. ({hint}.)") from None
    if isinstance(given, dict):
        given = {k: v for k, v in given.items() if v is not None and k not in _FOR_BUILDS}
        if "encryption" in given:  # To go on with a warning would store everything in the clear.
            raise ConfigError(
                f"{path}: encryption is not supported. Remove it, and set LANGGRAPH_AES_KEY or "
                "name a saver with a serializer of your own in checkpointer.path."
            )
    try:
        return Project.model_validate(given)
    except ValidationError as error:
        raise ConfigError(f"{path}: {explain(error)}.") from None


def project_folder(config: Path) -> Path:
    """Return the folder from which a config's paths start.

    That is its own folder, unless its graphs are found only from the working folder, which is
    where `langgraph dev` looks.
    """
    targets = [entry.path for entry in read_project(config).graphs.values()]
    for folder in config.parent, Path.cwd():
        if any(is_found_in(folder, target) for target in targets):
            return folder
    return config.parent


def read_env(path: Path) -> dict[str, str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        # Projects name a file that is not committed, and deployments set the variables instead.
        log.warning("There is no file %s, so only the process's environment is used.", path)
        return {}
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8. Save it as UTF-8.")
    for entry in parse_stream(io.StringIO(text)):
        if entry.error:
            raise ConfigError(f"{path}, line {entry.original.line}: expected NAME=value.")
    values = dotenv.dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in values.items() if value is not None}


@attrs.frozen
class ImportedProject:
    """A project whose environment has been set, and whose code has been imported."""

    config: Project
    config_name: str
    database: str
    graphs: Json
    auth: Auth | None
    http: Json
    store_options: Json
    own_saver: Any
    own_store: Any


def import_project(
    source: str | os.PathLike[str],
    db: str | None = None,
    *,
    on_environment: Callable[[], None] = lambda: None,
) -> ImportedProject:
    """Call this where no event loop is running, since a module may call ``asyncio.run``.

    ``on_environment`` is called as soon as the project's ``env`` has been set.
    """
    if isinstance(source, str) and re.search(r":[\w.]+$", source):
        folder, name = Path.cwd(), "The command"
        project = Project.model_validate({"graphs": {source.rpartition(":")[2]: source}})
    else:
        path = Path(source).resolve()
        folder, name, project = project_folder(path), path.name, read_project(path)
    if isinstance(project.env, str):
        os.environ.update(read_env(path_in(folder, project.env)))
    else:
        os.environ.update(
            {k: v if isinstance(v, str) else json.dumps(v) for k, v in project.env.items()}
        )
    on_environment()
    refuse_restricting_variables(project.model_fields_set)
    database = _environment.choose_database(db, folder, is_aegra=name == "aegra.json")
    project.warn_of_unknown_keys(name)
    compat.install()
    loopback.install()
    importer = Importer(folder, project.dependencies)

    def load(target: str | None, key: str) -> Any:
        return None if target is None else importer.load(target, f"{name}: {key}")

    graphs = {id: load(entry.path, f"graphs.{id}") for id, entry in project.graphs.items()}
    auth = load(project.auth.path, "auth.path") if project.auth else None
    if project.auth and not isinstance(auth, Auth):
        raise ConfigError(f"{name}: auth.path must name a langgraph_sdk.Auth.")
    http = project.http.model_dump(include=set(Http.model_fields), exclude_unset=True)
    if project.http.app:
        http["app"] = load(str(project.http.app), "http.app")
        if not hasattr(http["app"], "router"):
            raise ConfigError(f"{name}: http.app must name a Starlette or FastAPI application.")
    store_options = project.store.model_dump(include={"index", "ttl"}, exclude_none=True)
    index = project.store.index
    if index and _names_code(index.embed):
        store_options["index"]["embed"] = load(index.embed, "store.index.embed")
    if store_options and project.store.path:
        log.warning("%s: store.index and store.ttl have no effect on the store.path.", name)
    return ImportedProject(
        config=project,
        config_name=name,
        database=database,
        graphs=graphs,
        auth=auth,
        http=_environment.with_http_variables(http),
        store_options=store_options,
        own_saver=load(project.checkpointer.path, "checkpointer.path"),
        own_store=load(project.store.path, "store.path"),
    )


@asynccontextmanager
async def load_app(
    source: str | os.PathLike[str] | ImportedProject = "langgraph.json",
    db: str | None = None,
    *,
    allowed_hosts: Sequence[str] = (),
    **options: Any,
) -> AsyncIterator[Server]:
    """Lend the server of a project, and close its database afterwards.

    This installs `surestep.compat`, sets the project's environment, and imports its code in a
    worker thread.

    Args:
        source: A langgraph.json, or one graph as ``app.py:graph``.
        db: A SQLite file or a Postgres connection string. By default it is ``$DATABASE_URI``,
            ``$POSTGRES_URI``, or else ``.surestep/server.db`` in the project.
        allowed_hosts: More names for ``http.allowed_hosts``.
        options: More arguments for `create_app`.

    Raises:
        ConfigError: The message names the file or the key at fault.
    """
    if not isinstance(source, ImportedProject):
        source = await asyncio.to_thread(import_project, source, db)
    project = source.config
    _environment.warn_of_variables_without_effect(is_fleet=bool(options.get("dispatcher")))
    async with AsyncExitStack() as stack:
        database, store = _open(source.database, project.checkpointer.serde, source.store_options)
        stack.callback(database.close)
        stack.callback(store.close)
        saver = database
        if source.own_saver is not None:
            saver = await _entered(source.own_saver, stack)
            require_own_saver_to_restrict(saver, has_serde=project.checkpointer.serde is not None)
        if source.own_store is not None:
            store = await _entered(source.own_store, stack)
            require_own_store_to_encrypt(store)
        auth = source.auth
        if aegra.applies(project.aegra, source.config_name, project.store.scopes, database):
            auth = aegra.wrap(auth, project.store.scopes, Database(database, saver.serde))
        yield create_app(
            source.graphs,
            saver,
            store,
            auth=auth,
            database=database,
            descriptions={id: e.description for id, e in project.graphs.items() if e.description},
            http=source.http | {"allowed_hosts": [*project.http.allowed_hosts, *allowed_hosts]},
            webhooks=project.webhooks,
            thread_ttl=project.checkpointer.ttl,
            **options,
        )


async def _entered(part: Any, stack: AsyncExitStack) -> Any:
    """A project names its saver or store, or a function or context manager that gives it."""
    part = part() if callable(part) else part
    part = await part if inspect.isawaitable(part) else part
    return await stack.enter_async_context(part) if hasattr(part, "__aenter__") else part


def _names_code(embed: str) -> bool:
    """Tell ``./file.py:embed`` and ``package.module:embed`` from ``provider:model``."""
    return "." in embed.partition(":")[0] or ".py:" in embed


def _open(db: str, serde: Serde | None, store: Any) -> tuple[Any, Any]:
    chosen = serde and serde.model_dump(include=set(Serde.model_fields), exclude_unset=True)
    serializer: Any = JsonPlusSerializer(**chosen) if chosen else None
    if os.environ.get("LANGGRAPH_AES_KEY"):
        try:
            serializer = EncryptedSerializer.from_pycryptodome_aes(serializer)
            store = store | {"serde": EncryptedSerializer(serializer.cipher)}
        except (ValueError, ImportError) as error:
            raise ConfigError(f"LANGGRAPH_AES_KEY cannot be used. {error}") from None
    if is_postgres(db):
        from surestep.checkpoint.postgres import PostgresSaver
        from surestep.store.postgres import PostgresStore

        pool = _environment.pool_options()
        return PostgresSaver(db, serde=serializer, **pool), PostgresStore(db, **store, **pool)
    from surestep.checkpoint.sqlite import SqliteSaver
    from surestep.store.sqlite import SqliteStore

    return SqliteSaver(db, serde=serializer), SqliteStore(db, **store)
