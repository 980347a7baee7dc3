"""Stores each large value as pieces, so that a thread takes space only for what is new.

packing, unpacking      checkpoints and writes, to and from rows
pieces, trees           one value, to and from pieces
batches                 where to cut a list of small items
segments, snapshots     which parts of a value are still as they were stored
parts                   a value as a list of parts, which is what writer and reader agree on
messages                copies of stored messages, so that a chat is not decoded at each turn
codec, recent, sizing   what all of these share
"""
