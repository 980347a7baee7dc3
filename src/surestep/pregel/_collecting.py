"""Makes the result of ``invoke`` out of a stream.

A subclass or a patch that replaces ``stream`` expects to see every run, as OpenLLMetry's does.
Otherwise ``invoke`` makes no chunks, which is faster.
"""

from __future__ import annotations

from typing import Any

from surestep._core.topology import Topology
from surestep._engine.options import DEFAULTS, Options
from surestep._keys import INTERRUPT
from surestep.types import GraphOutput, Interrupt


class Collector:
    def __init__(self, topology: Topology, stream_mode: Any, options: Options) -> None:
        self._wants_chunks = stream_mode != "values"
        self._version = options.version
        self._chunks: list[Any] = []
        self._output: Any = None
        self._interrupts: list[Interrupt[Any]] = []
        view = topology.output
        self._build = view.build if options.output_keys is None else None
        if options.output_keys is None and view.keys != topology.shown.keys:
            options = options._replace(output_keys=view.only or list(view.keys))
        given = {
            name: value
            for name, value, default in zip(Options._fields, options, DEFAULTS)
            if value is not default
        }
        self.arguments = {"stream_mode": stream_mode, **given}
        """The keywords to call ``stream`` with."""
        if not self._wants_chunks:
            self.arguments["stream_mode"] = ["updates", "values"]
            self.arguments.pop("subgraphs", None)

    def add(self, chunk: Any) -> None:
        if self._wants_chunks:
            self._chunks.append(chunk)
            return
        mode, data = (chunk["type"], chunk["data"]) if self._version == "v2" else chunk
        is_pause = isinstance(data, dict) and INTERRUPT in data
        if mode == "updates":
            self._interrupts += data[INTERRUPT] if is_pause else ()
        elif is_pause:
            self._output = {key: value for key, value in data.items() if key != INTERRUPT}
        else:
            self._output = data

    def result(self) -> Any:
        output, interrupts = self._output, self._interrupts
        if self._wants_chunks:
            return self._chunks
        if self._version == "v2":
            if self._build and type(output) is dict:
                output = self._build(output)
            return GraphOutput(output, tuple(interrupts))
        if interrupts:
            return {**(output if isinstance(output, dict) else {}), INTERRUPT: interrupts}
        return output
