"""Stores each large value as pieces, so that a thread takes space only for what is new.

Writing goes from `packing` (rows) to `pieces` (one value). Reading goes from `unpacking` (rows)
to `trees` (one value). `outlines` is what the two agree on, and `snapshots` tells the writer
which parts of a value are still as they were stored. `messages` spares the reader from decoding
a chat again at each turn.
"""
