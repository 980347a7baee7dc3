"""How a SQL store turns values and vectors into columns and back, encrypted if it has a key."""

from collections.abc import Callable, Collection
from hashlib import blake2b
from typing import Any

from surestep._storage.protocols.items import ItemT, make
from surestep._storage.serializer.base import FORMAT, SerializerProtocol
from surestep._storage.serializer.jsonplus import JsonPlusSerializer
from surestep._storage.stores.builtin import Namespace, unstorable
from surestep._storage.stores.table import (
    TAG,
    Address,
    Found,
    Row,
    from_path,
    from_text,
    from_time,
)
from surestep.errors import SerializationError

Deserializer = Callable[[bytes], dict[str, Any]]
Encoded = tuple[str, bytes]
"""The name of a format, and bytes in that format."""

_ENCRYPTED = bytes(4)  # Begins encrypted vectors. Plain vectors begin with their dimensions.


class UnloadableItemError(SerializationError):
    """An item is intact, but this program cannot build its value, as when a class is gone."""


class Codec:
    """Uses the ``serde`` and the ``cipher`` of an ``EncryptedSerializer`` separately.

    A wrong key can then be told from a class that is gone, and a row can be given a new key
    without being decoded.
    """

    def __init__(self, serde: SerializerProtocol | None, deserializer: Deserializer | None) -> None:
        self.serde = JsonPlusSerializer() if serde is None else serde
        wrapped = getattr(serde, "serde", None)
        self._cipher: Any = wrapped and getattr(serde, "cipher", None)
        self.encrypts = bool(self._cipher)
        self._inner: Any = wrapped if self.encrypts else self.serde
        self._deserializer = deserializer
        self.reads_plain_json = deserializer is None
        """Whether every value that has only JSON's types is sure to be readable."""

    def value_columns(self, namespace: Namespace, key: str, value: Any) -> Encoded:
        """Return a row's ``format`` and ``value``."""
        try:
            encoded: Encoded = self._inner.dumps_typed(value)
        except SerializationError as error:
            raise unstorable(namespace, key, error) from error
        return self._encrypt(encoded) if self.encrypts else encoded

    def vector_columns(self, vectors: bytes | None) -> tuple[int | None, bytes | None]:
        """Return a row's ``vectors_id`` and ``vectors``."""
        if not vectors:
            return None, None
        if self.encrypts:  # Much of a text can be recovered from its vector.
            name, ciphertext = self._cipher.encrypt(vectors)
            vectors = b"%b%b\0%b" % (_ENCRYPTED, name.encode(), ciphertext)
        return int.from_bytes(blake2b(vectors, digest_size=8).digest(), signed=True), vectors

    def vectors(self, address: Address, column: bytes | None) -> bytes:
        """Undo `vector_columns`."""
        if not column or not column.startswith(_ENCRYPTED):
            return column or b""
        name, _, ciphertext = column[len(_ENCRYPTED) :].partition(b"\0")
        return self._decrypt(address, name.decode(), ciphertext)

    def rewritten(self, row: Row) -> Row:
        """Return the same row, encrypted with the present key."""
        format, value = self._encrypt(self._plaintext(row))
        vectors_id, vectors = self.vector_columns(self.vectors(row[:2], row.vectors))
        return row._replace(format=format, value=value, vectors_id=vectors_id, vectors=vectors)

    def items(
        self, kind: type[ItemT], rows: Collection[Found | Row]
    ) -> list[ItemT | UnloadableItemError]:
        """Return each row's item, or why it cannot be built. A wrong key or damage raises."""
        encoded = list(map(self._plaintext, rows))
        try:
            values = self._load(encoded)
        except SerializationError as error:
            if len(rows) > 1:  # One by one, to name the item at fault.
                return [item for row in rows for item in self.items(kind, [row])]
            (row,), [(format, data)] = rows, encoded
            is_damaged = format == FORMAT and TAG not in data and self.reads_plain_json
            if is_damaged or "+" in format:
                raise SerializationError(_unreadable(row[:2], error)) from error
            unloadable = UnloadableItemError(_unreadable(row[:2], error))
            unloadable.__cause__ = error
            return [unloadable]
        return [
            make(
                kind,
                from_path(row.namespace),
                from_text(row.key),
                value,
                created_at := from_time(row.created_at),
                created_at if row.updated_at == row.created_at else from_time(row.updated_at),
            )
            for row, value in zip(rows, values)
        ]

    def _load(self, encoded: list[Encoded]) -> list[Any]:
        if not self._deserializer and isinstance(self._inner, JsonPlusSerializer):
            return self._inner.loads_many(encoded)
        return [
            self._deserializer(data)
            if self._deserializer and format == FORMAT
            else self._inner.loads_typed((format, data))
            for format, data in encoded
        ]

    def _plaintext(self, row: Found | Row) -> Encoded:
        if not (self.encrypts and "+" in row.format):
            return row.format, row.value
        format, _, name = row.format.rpartition("+")
        return format, self._decrypt(row[:2], name, row.value)

    def _encrypt(self, encoded: Encoded) -> Encoded:
        name, ciphertext = self._cipher.encrypt(encoded[1])
        return f"{encoded[0]}+{name}", ciphertext

    def _decrypt(self, address: Address, name: str, ciphertext: bytes) -> bytes:
        if not self.encrypts:
            reason = "It is encrypted: read it with an EncryptedSerializer and its key."
            raise SerializationError(_unreadable(address, reason))
        try:
            plaintext: bytes = self._cipher.decrypt(name, ciphertext)
        except Exception as error:  # A cipher of the user's own may raise anything.
            raise SerializationError(_unreadable(address, error)) from error
        return plaintext


def _unreadable(address: Address, reason: object) -> str:
    return (
        f"The item {from_text(address[1])!r} in {from_path(address[0])!r} cannot be read. {reason} "
        "It is still stored: run code that can read it, put another value in its place, or "
        "delete it."
    )
