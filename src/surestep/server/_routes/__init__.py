"""The protocol's routes, one resource to a file."""

from starlette.responses import Response

from surestep.server._access import PUBLIC
from surestep.server._http import Call, Routes, reply
from surestep.server._routes import (
    assistants,
    crons,
    following,
    runs,
    state,
    store,
    threads,
    watching,
)
from surestep.server._settings import Http
from surestep.version import __version__

meta = Routes()


@meta("GET", "/info", rule=PUBLIC)
async def info(call: Call) -> Response:
    flags = {"assistants": True, "crons": True, "langsmith": False, "strict_resume": True}
    return reply({"name": "surestep", "version": __version__, "flags": flags})


def enabled(http: Http) -> Routes:
    groups = [
        (http.disable_threads, [*threads.routes, *state.routes, *watching.routes]),
        (http.disable_runs, [*crons.routes, *following.routes, *runs.routes]),
        (http.disable_assistants, assistants.routes),
        (http.disable_store, store.routes),
        (http.disable_meta, meta),
    ]
    return Routes(route for disabled, routes in groups if not disabled for route in routes)
