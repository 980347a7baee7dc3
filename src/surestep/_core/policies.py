"""The policies that a node may have. `_engine/tasks/policies.py` applies them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from operator import attrgetter
from typing import Any

import attrs

from surestep._core.mixing import refuse_langgraphs
from surestep.types import CachePolicy, RetryPolicy, TimeoutPolicy


def _retry_policies(given: RetryPolicy | Sequence[RetryPolicy] | None) -> tuple[RetryPolicy, ...]:
    if not given:
        return ()
    if isinstance(given, RetryPolicy):
        return (given,)
    # LangGraph's RetryPolicy is a tuple, and would pass for several policies.
    refuse_langgraphs(type(given), "retry_policy")
    if not isinstance(given, list | tuple):
        raise TypeError(f"retry_policy takes RetryPolicy(...) or a list of them, not {given!r}.")
    return tuple(given)


def _timeout(given: Any) -> TimeoutPolicy | None:
    if given is None:
        return None
    refuse_langgraphs(type(given), "timeout")
    return TimeoutPolicy.coerce(given)


@attrs.define(eq=False, kw_only=True, on_setattr=attrs.setters.NO_OP)
class Policies:
    """The base of `Node`. A policy that is not set has a false value."""

    retry_policy: tuple[RetryPolicy, ...] = attrs.field(default=(), converter=_retry_policies)
    cache_policy: CachePolicy | None = None
    timeout: TimeoutPolicy | None = attrs.field(default=None, converter=_timeout)
    error_handler: Any = None

    def has_policies(self) -> bool:
        return any(_VALUES(self))

    def given(self) -> dict[str, Any]:
        """Return the policies that are set, as keyword arguments."""
        values = _VALUES(self)
        return dict(compress(zip(_NAMES, values), values)) if any(values) else {}


_NAMES = tuple(attrs.fields_dict(Policies))
_VALUES = attrgetter(*_NAMES)
