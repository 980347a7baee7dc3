"""The keyword arguments of ``invoke`` and ``stream``, checked."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from surestep.runtime import RunControl
from surestep.types import Durability


class Options(NamedTuple):
    context: Any = None
    print_mode: str | Sequence[str] = ()
    output_keys: str | Sequence[str] | None = None
    interrupt_before: Collection[str] | None = None
    interrupt_after: Collection[str] | None = None
    durability: Durability | None = None
    control: RunControl | None = None
    version: str = "v1"
    subgraphs: bool = False
    debug: bool | None = None


DEFAULTS = Options()
_USUAL = DEFAULTS[:8]  # those that `invoke` gives, which are in the order of the fields


def read_options(*given: Any, **others: Any) -> Options:
    """``others`` may hold more options, and keywords that a Runnable meant for somebody else."""
    if given[0] is None and given == _USUAL and not others:
        return DEFAULTS
    options = Options(*given, **{key: others[key] for key in others if key in Options._fields})
    version, durability = options.version, options.durability
    if version not in ("v1", "v2"):
        raise ValueError(f"version must be 'v1' or 'v2', not {version!r}")
    if durability not in (None, "sync", "async", "exit"):
        raise ValueError(f"durability must be 'sync', 'async' or 'exit', not {durability!r}")
    if "checkpoint_during" in others:
        raise TypeError("checkpoint_during is not supported. Use durability='sync' or 'exit'.")
    return options
