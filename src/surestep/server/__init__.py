"""Serves graphs over HTTP to LangGraph's clients. See docs/serving.md.

A request passes `_guard`, and reaches one of `_routes`. The routes keep nothing in the process:
what lasts is in the tables of `_records`, and what is live goes through a `Runner`.
"""

from surestep._extras import needs_extra

with needs_extra("server", "The server"):
    from surestep.server._app import Server, create_app
    from surestep.server._errors import ConfigError
    from surestep.server._project import load_app

__all__ = ["ConfigError", "Server", "create_app", "load_app"]
