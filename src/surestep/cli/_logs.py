"""Sets up the log of a server or a worker: its level, its format, and the origin of each line."""

from __future__ import annotations

import logging
import math
import os

from surestep._extras import needs_extra
from surestep.cli import CommandError

notices = logging.getLogger("surestep.cli")
"""Says that the process has started or is stopping. Scripts wait for that, so no level hides it."""

_CHATTY = ("httpx", "httpx2", "uvicorn.error")
"""At INFO, httpx logs each URL that it calls, and a webhook's URL may hold a secret."""
_IN_TEXT = ("run_id", "thread_id", "node")
_SWITCH = {"true": True, "1": True, "false": False, "0": False, "": False}


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        named = [f"{key}={getattr(record, key)!r}" for key in _IN_TEXT if hasattr(record, key)]
        source = " ".join([record.name, *named])
        return f"{self.formatTime(record)} {record.levelname} [{source}] {record.message}"


class _Seldom(logging.Filter):
    """Lets each kind of line through once in ten seconds."""

    def __init__(self) -> None:
        self._shown_at: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        is_due = record.created - self._shown_at.get(record.msg, -math.inf) > 10
        if is_due:
            self._shown_at[record.msg] = record.created
        return is_due


def _json_formatter() -> logging.Formatter:
    with needs_extra("server", "LOG_JSON"):
        from pythonjsonlogger.json import JsonFormatter

    renamed = {"levelname": "level", "name": "logger", "exc_info": "exception"}
    return JsonFormatter(["levelname", "name", "message"], rename_fields=renamed, timestamp=True)


class Log:
    """Sends the lines of every logger to stderr. Make it before the project's code is imported."""

    def __init__(self) -> None:
        from surestep._runs.origin import origin

        def add_origin(record: logging.LogRecord) -> bool:
            for key, value in origin().items():
                vars(record).setdefault(key, value)
            return True

        self._handler = logging.StreamHandler()
        self._handler.addFilter(add_origin)
        logging.root.addHandler(self._handler)
        logging.root.setLevel(logging.INFO)
        logging.captureWarnings(True)
        logging.getLogger("psycopg.pool").addFilter(_Seldom())  # In an outage it logs each retry.
        for name in notices.name, "uvicorn.access":
            logging.getLogger(name).setLevel(logging.INFO)
        self.follow_variables()

    def follow_variables(self) -> None:
        """Apply LOG_LEVEL and LOG_JSON. Call it again once the project's ``env`` has been set."""
        root, levels = logging.root, logging.getLevelNamesMapping()
        if level := os.environ.get("LOG_LEVEL"):
            if level.upper() not in levels:
                raise CommandError(
                    f"LOG_LEVEL must be DEBUG, INFO, WARNING, ERROR or CRITICAL, not {level!r}."
                )
            root.setLevel(levels[level.upper()])
        is_hushed = root.level == logging.INFO
        for name in _CHATTY:
            logging.getLogger(name).setLevel(logging.WARNING if is_hushed else logging.NOTSET)
        if (as_json := os.environ.get("LOG_JSON", "")).lower() not in _SWITCH:
            raise CommandError(f"LOG_JSON must be true or false, not {as_json!r}.")
        self._handler.setFormatter(_json_formatter() if _SWITCH[as_json.lower()] else _Text())
