"""Keeps a checkpoint's metadata secret when the saver encrypts.

Metadata holds what the caller put in the config. So all the metadata goes into the checkpoint's
body, which is encrypted, and the metadata column keeps only the source, the step and the parents.
These are enough to prune a thread, or to list its steps, without the key.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from surestep._storage.deltas.codec import DEFAULT_SERDE, Codec, Encoded
from surestep._storage.serializer.base import FORMAT
from surestep._storage.serializer.display import loads_plain

_READABLE = ("source", "step", "parents")
_HIDDEN = "__metadata__"


def hide(body: dict[str, Any], metadata: Mapping[str, Any], encoded: Encoded) -> Encoded:
    """Put the ``encoded`` metadata in the body if need be, and return what may stay readable."""
    readable = {name: metadata[name] for name in _READABLE if name in metadata}
    if len(readable) == len(metadata):
        return encoded
    body[_HIDDEN] = encoded[1].decode("utf-8", "surrogatepass")  # Any serializer can store text.
    return DEFAULT_SERDE.dumps_typed(readable)


def hide_stored(codec: Codec, content: Encoded, metadata: Encoded) -> tuple[Any, ...]:
    """Apply `hide` to a stored row. Return the format and bytes of its content and metadata."""
    plain = loads_plain(metadata)
    if plain.keys() <= {*_READABLE}:
        return *content, *metadata
    body, described = codec.loads(content)
    readable = hide(body, plain, metadata)
    return *codec.dumps([body, described]), *readable


def take_hidden(body: Any) -> Any:
    """Remove the metadata from a checkpoint's body. Return ``None`` if it has none."""
    text = body.pop(_HIDDEN, None)
    return text and DEFAULT_SERDE.loads_typed((FORMAT, text.encode("utf-8", "surrogatepass")))
