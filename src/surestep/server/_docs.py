"""``/openapi.json``, and ``/docs``, which shows it with Swagger UI's own files and no others.

Neither needs authentication. They show the protocol, which is the same on every server, and only
those of the project's own routes that FastAPI would have shown to anybody.
"""

from __future__ import annotations

from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from starlette.responses import FileResponse, Response

from surestep.server import _openapi
from surestep.server._access import PUBLIC
from surestep.server._errors import not_found
from surestep.server._http import Call, Routes, reply
from surestep.server._settings import Http

_PATHS = ("/openapi.json", "/docs")
_SWAGGER_FILES = {"swagger-ui-bundle.js": "text/javascript", "swagger-ui.css": "text/css"}
# Every address is relative, so that the page works under any prefix.
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>surestep's HTTP API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="api"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script src="docs/start.js"></script>
</html>
"""
_START = 'SwaggerUIBundle({url: "openapi.json", dom_id: "#api", validatorUrl: null});\n'
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def routes_for(described: Routes, app: Any, http: Http) -> Routes:
    """If the project's ``app`` is FastAPI's, these routes replace its generated pages."""
    routes = Routes()
    generated = {getattr(app, "openapi_url", None), getattr(app, "docs_url", None)} & {*_PATHS}
    own = app.router.routes
    own[:] = [route for route in own if getattr(route, "path", None) not in generated]
    shows_own = "/openapi.json" in generated and not http.enable_custom_route_auth

    @routes("GET", "/openapi.json", rule=PUBLIC)
    async def description(call: Call) -> Response:
        document = _openapi.describe(described, has_auth=call.services.auth is not None)
        return reply(_openapi.merged(document, app.openapi()) if shows_own else document)

    @routes("GET", "/docs", rule=PUBLIC)
    async def page(call: Call) -> Response:
        return Response(_PAGE, headers={"Content-Security-Policy": _POLICY}, media_type="text/html")

    @routes("GET", "/docs/{name}", rule=PUBLIC)
    async def file(call: Call) -> Response:
        if (name := call.request.path_params["name"]) == "start.js":
            return Response(_START, media_type="text/javascript")
        if name not in _SWAGGER_FILES:
            raise not_found("File", name)
        # To import the package would import FastAPI, which is slow and is not needed.
        path = distribution("fastapi-swagger").locate_file(f"fastapi_swagger/resources/{name}")
        return FileResponse(Path(str(path)), media_type=_SWAGGER_FILES[name])

    return routes
