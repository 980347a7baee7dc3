"""A saver's serializer, as the rest of the storage code uses it."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, cast

from surestep._storage.deltas.snapshots import Snapshots
from surestep._storage.serializer.base import SerializerProtocol
from surestep._storage.serializer.encoding import is_stored_by_fields
from surestep._storage.serializer.jsonplus import JsonPlusSerializer

Encoded = tuple[str, bytes]

DEFAULT_SERDE = JsonPlusSerializer()
MARSHAL = "marshal"
"""The format name of data that marshal wrote.

marshal copies plain data several times faster than JSON does. Its bytes are neither stable across
versions of Python nor safe to load from others, so only the memory saver uses marshal.
"""


class Codec:
    def __init__(self, serde: SerializerProtocol, *, in_memory: bool) -> None:
        self.serde, self._in_memory = serde, in_memory
        self.dumps = serde.dumps_typed
        self.is_stock = type(serde) is JsonPlusSerializer
        """Whether the serializer is the built-in class itself, with no cipher and no subclass."""
        self.marshals = in_memory and self.is_stock
        # Ciphertext differs every time, so encrypted values are compared by their plaintext.
        wrapped: Any = getattr(serde, "serde", None)
        self._cipher: Any = wrapped and getattr(serde, "cipher", None)
        self.encrypts = bool(self._cipher)
        self._inner: Any = wrapped if self.encrypts else serde
        self.plaintext: Callable[[Any], Encoded] = self._inner.dumps_typed
        """Encode a value, but do not encrypt it."""
        self.is_builtin = type(self._inner) is JsonPlusSerializer
        """Whether the built-in serializer makes the plaintext.

        Equal values then give equal bytes.
        """
        self.snapshots = Snapshots(self.plaintext, is_builtin=self.is_builtin)

    def plaintext_of_plain(self, value: Any) -> Encoded:
        """As `plaintext`, for a value that is known to be plain."""
        return (MARSHAL, marshal.dumps(value, 2)) if self.marshals else self.plaintext(value)

    def encrypt(self, value: Any, plaintext: Encoded) -> Encoded:
        """Return what is stored for a value with this plaintext."""
        return self.dumps(value) if self.encrypts else plaintext

    def decrypt(self, form: str, data: bytes) -> Encoded | None:
        """Undo `encrypt`. Return ``None`` for data that the current cipher did not encrypt."""
        if not self.encrypts:
            return form, data
        form, plus, cipher = form.rpartition("+")
        try:
            return (form, self._cipher.decrypt(cipher, data)) if plus else None
        # Loading the value will report the error, with the name of the state key.
        except Exception:
            return None

    def loads(self, encoded: Encoded, serde: SerializerProtocol | None = None) -> Any:
        if encoded[0] == MARSHAL and self._in_memory:
            return marshal.loads(encoded[1])
        return (serde or self.serde).loads_typed(encoded)

    def loads_all(self, encoded: Sequence[Encoded]) -> Sequence[Any]:
        many = getattr(self.serde, "loads_many", None)
        if many and MARSHAL not in map(itemgetter(0), encoded):
            return cast(Sequence[Any], many(encoded))
        return list(map(self.loads, encoded))

    def is_stored_by_fields(self, cls: type) -> bool:
        """Tell whether `split_record` takes instances apart. Another serializer gets them whole."""
        return self.is_builtin and is_stored_by_fields(cls)

    def split_record(self, value: Any) -> Any:
        return self._inner.split_record(value)

    def join_record(self, parts: dict[str, Any]) -> Any:
        # The saver may have been given another serializer since the record was stored.
        reader = self._inner if hasattr(self._inner, "join_record") else DEFAULT_SERDE
        return reader.join_record(parts)
