"""A saver's serializer, as the rest of the storage code uses it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from surestep.checkpoint.serde.base import SerializerProtocol

Encoded = tuple[str, bytes]


class Codec:
    def __init__(self, serde: SerializerProtocol) -> None:
        self.dumps, self.loads = serde.dumps_typed, serde.loads_typed
        self._serde: Any = serde
        # Ciphertext differs every time, so encrypted values are compared by their plaintext.
        self._encrypted = hasattr(serde, "cipher") and hasattr(serde, "serde")
        self.fingerprint = self._serde.serde.dumps_typed if self._encrypted else self.dumps
        """Encode a value so that equal values give equal bytes."""

    def conceal(self, value: Any, fingerprint: Encoded) -> Encoded:
        """Return what is stored for a value with this fingerprint."""
        return self.dumps(value) if self._encrypted else fingerprint

    def reveal(self, form: str, data: bytes) -> Encoded:
        """Return the fingerprint of what is stored."""
        if self._encrypted and "+" in form:
            form, _, cipher = form.rpartition("+")
            data = self._serde.cipher.decrypt(cipher, data)
        return form, data

    def loads_all(self, encoded: Sequence[Any]) -> list[Any]:
        return [self.loads(item) for item in encoded]
