"""The part of the state that a node, a router or a caller is shown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from surestep._core.schema import ROOT, Build, ForeignChannel, Schema
from surestep.channels.base import MISSING, ValueChannel
from surestep.managed.is_last_step import Managed


class View:
    """Some keys as a dict, or one key as a bare value."""

    def __init__(
        self,
        channels: Mapping[str, ValueChannel[Any]],
        keys: str | Iterable[str],
        managed: Mapping[str, Managed] | None = None,
        build: Build | None = None,
    ) -> None:
        self.only = keys if isinstance(keys, str) else None
        self.keys = dict.fromkeys([keys] if isinstance(keys, str) else keys).keys()
        if unknown := self.keys - channels.keys():
            raise ValueError(f"No state key is named {min(unknown)!r}. It has {list(channels)}.")
        self.build = build
        self.whole = list(self.keys) == list(channels)
        self._managed = managed
        self._foreign = [c for key in self.keys if isinstance(c := channels[key], ForeignChannel)]
        self._is_copy = self.whole and not (self.only or managed or build or self._foreign)

    @classmethod
    def of(cls, channels: Mapping[str, ValueChannel[Any]], schema: Schema) -> View:
        keys = ROOT if ROOT in schema.channels else schema.channels
        return cls(channels, keys, schema.managed, schema.build)

    def pick(self, values: dict[str, Any]) -> Any:
        """Return what a caller sees: always plain data."""
        picked = values.copy() if self.whole else {k: values[k] for k in self.keys if k in values}
        for channel in self._foreign:
            picked[channel.key] = channel.show(picked.get(channel.key, MISSING))
            if picked[channel.key] is MISSING:
                del picked[channel.key]
        return picked.get(self.only) if self.only else picked

    def read(self, values: dict[str, Any], remaining: int) -> Any:
        """Return what a node sees: an instance of its schema."""
        if self._is_copy:
            return values.copy()
        picked = self.pick(values)
        if self._managed:
            for key, managed in self._managed.items():
                picked[key] = managed.compute(remaining)
        return self.build(picked) if self.build else picked
