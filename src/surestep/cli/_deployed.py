"""Loads the code that is to be deployed, and the serializer with which it would read threads."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surestep._extras import needs_extra
from surestep.cli import CommandError
from surestep.cli._load import load_graph

if TYPE_CHECKING:
    from surestep._engine.program import Program


def load_code(target: str) -> tuple[Mapping[str | None, Program], Any]:
    """Return the graphs by ``graph_id``, and the serializer unless it is the default one."""
    from surestep.checkpoint.serde.encrypted import EncryptedSerializer

    graphs: Mapping[str | None, Program]
    if re.search(r":[\w.]+$", target):
        graphs = {None: (graph := load_graph(target))}
        serde = getattr(graph.checkpointer, "serde", None)
    elif target.endswith(".json"):
        graphs, serde = _load_project(Path(target).resolve())
    else:
        raise CommandError(f"Name the code as langgraph.json or as app.py:graph, not {target}.")
    if os.environ.get("LANGGRAPH_AES_KEY") and not isinstance(serde, EncryptedSerializer):
        try:
            serde = EncryptedSerializer.from_pycryptodome_aes(serde)
        except ValueError as error:
            raise CommandError(f"LANGGRAPH_AES_KEY cannot be used. {error}") from None
    return graphs, serde


def _load_project(path: Path) -> tuple[dict[str | None, Program], Any]:
    """Load a project's graphs as the server does, but open none of its databases."""
    with needs_extra("server", "Checking a langgraph.json"):
        from surestep.server._project import Serde, read_env, read_project
    import anyio

    from surestep import compat
    from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
    from surestep.server._errors import ConfigError
    from surestep.server._graphs import Graphs
    from surestep.server._importing import Importer, path_in
    from surestep.store.memory import InMemoryStore

    async def build(sources: Graphs, graph_id: str) -> Program:
        config = {"configurable": {"graph_id": graph_id}}
        try:
            async with sources.open(graph_id, config, "threads.read") as graph:
                return graph
        except Exception as error:
            raise ConfigError(f"The factory of graph {graph_id!r} failed: {error!r}") from error

    try:
        project = read_project(path)
        env = project.env
        given = read_env(path_in(path.parent, env)) if isinstance(env, str) else env
        os.environ.update({k: v if isinstance(v, str) else json.dumps(v) for k, v in given.items()})
        compat.install()
        importer = Importer(path.parent, project.dependencies)
        loaded = {id: importer.load(it.path, f"graphs.{id}") for id, it in project.graphs.items()}
        sources = Graphs(loaded, None, InMemoryStore())
        graphs: dict[str | None, Program] = {id: anyio.run(build, sources, id) for id in loaded}
    except ConfigError as error:
        raise CommandError(str(error)) from error
    serde = project.checkpointer.serde
    options = serde and serde.model_dump(include=set(Serde.model_fields), exclude_unset=True)
    return graphs, JsonPlusSerializer(**options) if options else None
