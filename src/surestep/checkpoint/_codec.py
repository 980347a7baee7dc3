"""A saver's serializer, as the rest of the storage code uses it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer

Encoded = tuple[str, bytes]

METADATA_SERDE = JsonPlusSerializer()
MARSHAL = "marshal"
"""It copies plain data several times faster than any codec. It is neither stable across versions
of Python nor safe on foreign bytes, so it never meets a database."""


class Codec:
    def __init__(self, serde: SerializerProtocol, *, in_memory: bool) -> None:
        self.serde, self.in_memory = serde, in_memory
        self.dumps, self.loads = serde.dumps_typed, serde.loads_typed
        self._loads_many = getattr(serde, "loads_many", None)
        self.mold = serde.mold if type(serde) is JsonPlusSerializer else None
        self.marshals = in_memory and self.mold is not None
        # Ciphertext differs every time, so encrypted values are compared by their plaintext.
        inner = getattr(serde, "serde", None)
        self._cipher: Any = inner and getattr(serde, "cipher", None)
        self.encrypts = bool(self._cipher)
        self.fingerprint = inner.dumps_typed if inner and self.encrypts else self.dumps
        """Encode a value so that equal values give equal bytes."""

    def conceal(self, value: Any, fingerprint: Encoded) -> Encoded:
        """Return what is stored for a value with this fingerprint."""
        return self.dumps(value) if self.encrypts else fingerprint

    def reveal(self, form: str, data: bytes) -> Encoded | None:
        """Return the fingerprint of what should be encrypted, or ``None`` if it is not."""
        form, plus, cipher = form.rpartition("+")
        return (form, self._cipher.decrypt(cipher, data)) if plus else None

    def loads_all(self, encoded: Sequence[Encoded]) -> Sequence[Any]:
        return self._loads_many(encoded) if self._loads_many else list(map(self.loads, encoded))
