"""The keyword arguments of ``invoke`` and ``stream``, checked."""

from collections.abc import Collection, Sequence
from typing import Any

from surestep.runtime import RunControl
from surestep.types import Durability


class Options:
    def __init__(
        self,
        context: Any = None,
        print_mode: str | Sequence[str] = (),
        output_keys: str | Sequence[str] | None = None,
        interrupt_before: Collection[str] | None = None,
        interrupt_after: Collection[str] | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        version: str = "v1",
        subgraphs: bool = False,
        debug: bool | None = None,
        **others: Any,  # Runnables pass on keywords that were meant for others
    ) -> None:
        if version not in ("v1", "v2"):
            raise ValueError(f"version must be 'v1' or 'v2', not {version!r}")
        if durability not in (None, "sync", "async", "exit"):
            raise ValueError(f"durability must be 'sync', 'async' or 'exit', not {durability!r}")
        if "checkpoint_during" in others:
            raise TypeError("checkpoint_during is not supported. Use durability='sync' or 'exit'.")
        self.context, self.print_mode, self.output_keys = context, print_mode, output_keys
        self.interrupt_before, self.interrupt_after = interrupt_before, interrupt_after
        self.durability, self.control, self.version = durability, control, version
        self.subgraphs, self.debug = subgraphs, debug


DEFAULTS = Options()
