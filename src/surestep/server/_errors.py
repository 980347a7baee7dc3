"""What the server says when it cannot start, or will not do what a client asks."""

import logging
from collections.abc import Mapping

from pydantic import ValidationError

log = logging.getLogger("surestep.server")


class ConfigError(Exception):
    """The server cannot start as it is set up. The message says what to change."""


class Refusal(Exception):
    """Becomes a reply with this status, and the body ``{"detail": detail}``."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status, self.detail, self.headers = status, detail, headers


def not_found(kind: str, id: object) -> Refusal:
    """What an auth filter hides gets this reply too, so that the two cannot be told apart."""
    return Refusal(404, f"{kind} {id} not found.")


def explain(error: ValidationError) -> str:
    """Name the first few keys at fault, without repeating their values."""
    problems = [(".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()[:5]]
    return "; ".join(f"{key}: {problem}" if key else problem for key, problem in problems)


def describe(error: BaseException) -> dict[str, str]:
    """Return as much of a run's failure as clients may see. The traceback stays in the log."""
    return {"error": type(error).__name__, "message": str(error)}
