"""The page's own files. They hold no data, so they need no authentication."""

from functools import cache
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from surestep.server._errors import not_found

PATHS = ("/inspector", "/inspector/", "/inspector/static/{name}")

_TYPES = {"html": "text/html", "css": "text/css", "svg": "image/svg+xml"}
_TYPES |= dict.fromkeys(("js", "mjs"), "text/javascript")
_HEADERS = {
    # With no trusted type allowed, the browser refuses to parse any string as HTML or script.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@cache
def _contents() -> dict[str, bytes]:
    folder = files("surestep.server._inspector") / "static"
    return {f.name: f.read_bytes() for f in folder.iterdir() if f.name.split(".")[-1] in _TYPES}


def serve(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if not (request.path_params or request.url.path.endswith("/")):
        return RedirectResponse("inspector/")  # The URL is relative, so any prefix is kept.
    if name not in _contents():
        raise not_found("File", name)
    return Response(_contents()[name], 200, _HEADERS, _TYPES[name.split(".")[-1]])
