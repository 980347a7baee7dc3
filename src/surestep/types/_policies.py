"""What to do when a node fails, is slow, repeats itself or is traced."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple

from surestep._values.digests import default_cache_key

_MISTAKES = (
    ArithmeticError,
    ImportError,
    LookupError,
    NameError,
    OSError,
    ReferenceError,
    RuntimeError,
    StopAsyncIteration,
    StopIteration,
    SyntaxError,
    TypeError,
    ValueError,
)
# Libraries' errors are known by name, so that none of the libraries has to be imported.
_LOST_CONNECTIONS = frozenset(
    {
        "ConnectionError",  # Python's own, and those of requests and botocore
        "TimeoutError",
        "Timeout",  # requests
        "ChunkedEncodingError",  # requests, when a response is cut short
        "ClientConnectionError",  # aiohttp
        "ClientPayloadError",  # aiohttp, when a response is cut short
    }
)


def default_retry_on(error: Exception) -> bool:
    """Retry temporary failures: lost connections, HTTP 408, 429 and 5xx, unknown errors.

    An error's own ``is_retryable`` comes first. An unknown error is judged by the error that it was
    raised from, if any.
    """
    for cause in _causes(error):
        if isinstance(verdict := getattr(cause, "is_retryable", None), bool):
            return verdict
        if status := _http_status(cause):
            return status in (408, 429) or status >= 500
        names = {kind.__name__ for kind in type(cause).__mro__}
        if names & _LOST_CONNECTIONS:
            return True
        if "URLError" in names:  # urllib gives the socket's error, or text if the URL is bad.
            return isinstance(getattr(cause, "reason", None), OSError)
        # In an older langchain-core, a context overflow has no `is_retryable`.
        if isinstance(cause, _MISTAKES) or "ContextOverflowError" in names:
            return False
    return True


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__


def _response_fields(error: BaseException, *names: str) -> list[Any]:
    """Look in each place where an HTTP client may have put a response's details."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return [response.get("ResponseMetadata", {}).get(name) for name in names]
    return [getattr(holder, name, None) for holder in (error, response) for name in names]


def _http_status(error: BaseException) -> int | None:
    # aiohttp warns when its `code` is read, so that name is the last resort.
    for name in ("status_code", "status", "HTTPStatusCode", "code"):
        for status in _response_fields(error, name):
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None


def _retry_after(error: Exception) -> float:
    """Return the seconds that a server asked us to wait, or 0."""
    from email.utils import parsedate_to_datetime  # It is slow to import, and rarely needed.

    for cause in _causes(error):
        for headers in _response_fields(cause, "headers", "HTTPHeaders"):
            if not hasattr(headers, "get"):
                continue
            text = str(headers.get("retry-after") or headers.get("Retry-After"))
            if text.replace(".", "", 1).isdecimal():
                return float(text)
            with suppress(ValueError, OverflowError):
                return parsedate_to_datetime(text).timestamp() - time.time()
    return 0


class RetryPolicy(NamedTuple):
    """How often to try a failing node, and how long to wait in between.

    ``retry_on`` is an exception class, several of them, or a predicate. A response's
    ``Retry-After`` lengthens a wait, up to ``max_interval``. ``jitter`` adds up to a second more.
    """

    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = (
        default_retry_on
    )


def retry_delay(policy: RetryPolicy, failures: int, error: Exception) -> float:
    """Return how long to wait after ``failures`` attempts, of which ``error`` ended the last."""
    try:
        backoff = policy.initial_interval * policy.backoff_factor ** (failures - 1)
    except OverflowError:
        backoff = math.inf
    delay = min(max(backoff, _retry_after(error)), policy.max_interval)
    return delay + random.uniform(0, 1) if policy.jitter else delay


@dataclass(frozen=True, kw_only=True, slots=True)
class TimeoutPolicy:
    """Limits, in seconds, on one attempt of an async node.

    ``idle_timeout`` starts again at each ``runtime.heartbeat()`` and, unless ``refresh_on`` is
    ``"heartbeat"``, whenever the node streams, writes, calls a task or hears from a model.
    """

    run_timeout: float | timedelta | None = None
    idle_timeout: float | timedelta | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"

    @classmethod
    def coerce(cls, value: float | timedelta | TimeoutPolicy | None) -> TimeoutPolicy | None:
        """Return a checked policy in seconds, or None for no limit. A number limits the run."""
        policy = value if isinstance(value, TimeoutPolicy) else cls(run_timeout=value)
        if policy.refresh_on not in ("auto", "heartbeat"):
            raise ValueError("refresh_on must be 'auto' or 'heartbeat'")
        run = _seconds("run_timeout", policy.run_timeout)
        idle = _seconds("idle_timeout", policy.idle_timeout)
        if run is None and idle is None:
            return None
        return cls(run_timeout=run, idle_timeout=idle, refresh_on=policy.refresh_on)


def _seconds(name: str, value: float | timedelta | None) -> float | None:
    if value is None:
        return None
    seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
    if not seconds > 0:
        raise ValueError(f"{name} must be greater than 0")
    return seconds


@dataclass(frozen=True, kw_only=True, slots=True)
class CachePolicy:
    """Reuse a node's result for inputs with the same key, for ``ttl`` seconds or for ever."""

    key_func: Callable[..., str | bytes] = default_cache_key
    ttl: int | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class TracePolicy:
    """Change what tracers are told of a node's input and output."""

    process_inputs: Callable[[Any], Any] | None = None
    process_outputs: Callable[[Any], Any] | None = None


def omit_payload(_value: Any) -> dict[str, Any]:
    """For a `TracePolicy` that records nothing."""
    return {}
