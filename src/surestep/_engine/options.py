"""The keyword arguments of ``invoke`` and ``stream``, checked."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from surestep.runtime import RunControl
from surestep.types import Durability
from surestep.warnings import LangGraphDeprecatedSinceV10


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
    event_reader: Any = None
    """The consumer of the events that ``astream_events`` makes from this stream."""


DEFAULTS = Options()
_USUAL = DEFAULTS[:8]  # The options that `invoke` passes, in the order of the fields.


def read_options(*given: Any, **others: Any) -> Options:
    """Check the options. ``others`` holds further options, and any unknown keywords."""
    if given[0] is None and given == _USUAL and not others:
        return DEFAULTS
    known = {key: others.pop(key) for key in [*others] if key in Options._fields}
    options = Options(*given, **known)
    if options.version not in ("v1", "v2"):
        raise ValueError(f"version must be 'v1' or 'v2', not {options.version!r}")
    if options.durability not in (None, "sync", "async", "exit"):
        raise ValueError(
            f"durability must be 'sync', 'async' or 'exit', not {options.durability!r}"
        )
    if (during := others.pop("checkpoint_during", None)) is not None:
        message = "`checkpoint_during` is deprecated. Use `durability`."
        warnings.warn(message, LangGraphDeprecatedSinceV10, stacklevel=3)
        if options.durability:
            raise ValueError(
                "Cannot use both `checkpoint_during` and `durability`. Drop the first."
            )
        options = options._replace(durability="sync" if during else "exit")
    for name in others:
        warnings.warn(
            f"Ignoring the unknown keyword {name!r}. Give values for nodes as context=, and "
            "settings such as thread_id or recursion_limit in the config.",
            stacklevel=3,
        )
    return options
