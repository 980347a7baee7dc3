"""What to do when a node fails, is slow, repeats itself or is traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple

from surestep._fingerprint import default_cache_key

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


def default_retry_on(error: Exception) -> bool:
    """Retry what may pass by itself: lost connections, HTTP 408, 429 and 5xx, unknown errors."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status in (408, 429) or status >= 500
    if isinstance(error, ConnectionError):
        return True
    # requests derives its connection errors from OSError alone.
    lost = any(kind.__name__ in ("ConnectionError", "Timeout") for kind in type(error).__mro__)
    return lost or not isinstance(error, _MISTAKES)


class RetryPolicy(NamedTuple):
    """How often to try a failing node, and how long to wait in between.

    ``retry_on`` is an exception class, several of them, or a predicate. ``jitter`` adds up
    to a second to each wait.
    """

    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = (
        default_retry_on
    )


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
