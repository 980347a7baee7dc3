"""A saver's serializer, as the rest of the storage code uses it."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, cast

from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer

Encoded = tuple[str, bytes]

METADATA_SERDE = JsonPlusSerializer()
MARSHAL = "marshal"
"""It copies plain data several times faster than any codec. It is neither stable across versions
of Python nor safe on foreign bytes, so it never meets a database."""


class Codec:
    def __init__(self, serde: SerializerProtocol, *, in_memory: bool) -> None:
        self.serde, self._in_memory = serde, in_memory
        self.dumps = serde.dumps_typed
        self.is_stock = type(serde) is JsonPlusSerializer
        self.marshals = in_memory and self.is_stock
        # Ciphertext differs every time, so encrypted values are compared by their plaintext.
        inner = getattr(serde, "serde", None)
        self._cipher: Any = inner and getattr(serde, "cipher", None)
        self.encrypts = bool(self._cipher)
        self.fingerprint = inner.dumps_typed if inner and self.encrypts else self.dumps
        """Encode a value so that equal values give equal bytes."""

    def fingerprint_plain(self, value: Any) -> Encoded:
        return (MARSHAL, marshal.dumps(value, 2)) if self.marshals else self.fingerprint(value)

    def conceal(self, value: Any, fingerprint: Encoded) -> Encoded:
        """Return what is stored for a value with this fingerprint."""
        return self.dumps(value) if self.encrypts else fingerprint

    def reveal(self, form: str, data: bytes) -> Encoded | None:
        """Return the fingerprint of what should be encrypted, or ``None`` if it is not."""
        form, plus, cipher = form.rpartition("+")
        return (form, self._cipher.decrypt(cipher, data)) if plus else None

    def loads(self, encoded: Encoded, serde: SerializerProtocol | None = None) -> Any:
        if encoded[0] == MARSHAL and self._in_memory:
            return marshal.loads(encoded[1])
        return (serde or self.serde).loads_typed(encoded)

    def loads_all(self, encoded: Sequence[Encoded]) -> Sequence[Any]:
        many = getattr(self.serde, "loads_many", None)
        if many and MARSHAL not in map(itemgetter(0), encoded):
            return cast(Sequence[Any], many(encoded))
        return list(map(self.loads, encoded))

    def mold(self, encoded: Encoded) -> Callable[[], Any]:
        """Return a function that loads afresh at each call. Only for the stock serializer."""
        if encoded[0] == MARSHAL and self._in_memory:
            return partial(marshal.loads, encoded[1])
        return cast(JsonPlusSerializer, self.serde).mold(encoded)
