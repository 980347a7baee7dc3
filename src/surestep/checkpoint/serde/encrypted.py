"""A serializer that encrypts what another one writes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from surestep._extras import needs_extra
from surestep._storage.deltas.codec import Codec
from surestep._storage.savers.reencryption import reencrypt_threads
from surestep._storage.savers.tables import SqlSaver
from surestep.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError

__all__ = ["EncryptedSerializer", "reencrypt"]

_KEY_SIZES = (16, 24, 32)


class EncryptedSerializer(SerializerProtocol):
    """Encrypts the bytes of ``serde`` with ``cipher``.

    Values that were stored before encryption was turned on can still be read.
    """

    def __init__(self, cipher: CipherProtocol, serde: SerializerProtocol | None = None) -> None:
        self.cipher = cipher
        self.serde = JsonPlusSerializer() if serde is None else serde

    @classmethod
    def from_pycryptodome_aes(
        cls,
        serde: SerializerProtocol | None = None,
        *,
        key: bytes | None = None,
        old_keys: Sequence[bytes] | None = None,
        mode: int | None = None,
    ) -> Self:
        """Encrypt with AES, authenticated, and with a fresh nonce for each value.

        Args:
            serde: The serializer to wrap.
            key: 16, 24 or 32 bytes; by default the environment variable ``LANGGRAPH_AES_KEY``.
            old_keys: Earlier keys, which are only read with. By default they are those in the
                environment variable ``SURESTEP_AES_OLD_KEYS``, with commas between them.
            mode: pycryptodome's ``AES.MODE_EAX``, which is the default, or ``AES.MODE_GCM``.

        Raises:
            ValueError: There is no key, or a key or the mode is unfit.
        """
        if key is None:
            if "LANGGRAPH_AES_KEY" not in os.environ:
                raise ValueError("LANGGRAPH_AES_KEY environment variable is not set.")
            key = os.environ["LANGGRAPH_AES_KEY"].encode()
        if old_keys is None:
            listed = os.environ.get("SURESTEP_AES_OLD_KEYS", "").encode()
            # A key may contain a comma, and a list of two keys is longer than any one key.
            old_keys = (
                [listed] if len(listed) in _KEY_SIZES else [*filter(None, listed.split(b","))]
            )
        return cls(_Aes(key, old_keys, mode), serde)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._encrypt(*self.serde.dumps_typed(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self.serde.loads_typed(self._decrypt(*data))

    def reencrypt_typed(self, data: tuple[str, bytes]) -> tuple[str, bytes]:
        """Encrypt a stored value with the present key, without loading it.

        With the built-in cipher, a value that is encrypted with that key is returned as it is.
        """
        if isinstance(self.cipher, _Aes) and self.cipher.has_encrypted(*data):
            return data
        return self._encrypt(*self._decrypt(*data))

    def _encrypt(self, format: str, plaintext: bytes) -> tuple[str, bytes]:
        ciphername, ciphertext = self.cipher.encrypt(plaintext)
        return f"{format}+{ciphername}", ciphertext

    def _decrypt(self, format: str, data: bytes) -> tuple[str, bytes]:
        inner, plus, ciphername = format.rpartition("+")
        return (inner, self.cipher.decrypt(ciphername, data)) if plus else (format, data)


def reencrypt(saver: object) -> int:
    """Encrypt all of a SQLite or Postgres saver's threads with its serializer's present key.

    This covers rows under an earlier key, and rows from before encryption was turned on. Runs may
    go on meanwhile. If it is stopped, call it again: rows that are done are not written again.
    It blocks, so call it in a worker thread from async code.

    Returns:
        The number of rows that were rewritten. With the built-in cipher, 0 means that no row
        needs an earlier key.

    Raises:
        SerializationError: Some rows could not be decrypted. All the others have been rewritten.
        TypeError: The saver is of another kind, or has no `EncryptedSerializer`.
    """
    if not (isinstance(saver, SqlSaver) and isinstance(saver.serde, EncryptedSerializer)):
        raise TypeError(
            "reencrypt() takes a SQLite or Postgres saver whose serde is an EncryptedSerializer."
        )
    codec = Codec(saver.serde, in_memory=False)
    return reencrypt_threads(saver._backend.database, codec, saver.serde.reencrypt_typed)


class _Aes:
    """Writes the nonce, the authentication tag and the ciphertext, in that order."""

    def __init__(self, key: bytes, old_keys: Sequence[bytes], mode: Any) -> None:
        with needs_extra("encryption", "EncryptedSerializer.from_pycryptodome_aes()"):
            from Crypto.Cipher import AES

        if not _is_key(key):
            raise ValueError("The AES key must be 16, 24, or 32 bytes long.")
        old_keys = list(old_keys)
        if not all(map(_is_key, old_keys)):
            raise ValueError(
                "old_keys, or SURESTEP_AES_OLD_KEYS, must list keys of 16, 24, or 32 bytes."
            )
        if mode not in (None, AES.MODE_EAX, AES.MODE_GCM):
            raise ValueError("The AES mode must be MODE_EAX or MODE_GCM, which detect tampering.")
        self._key, self._old_keys = key, old_keys
        self._cipher: Any = partial(AES.new, mode=mode or AES.MODE_EAX)

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        nonce = os.urandom(16)
        ciphertext, tag = self._cipher(self._key, nonce=nonce).encrypt_and_digest(plaintext)
        return "aes", nonce + tag + ciphertext

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        if ciphername != "aes":
            raise SerializationError(f"Cannot decrypt a value that {ciphername!r} encrypted.")
        for key in (self._key, *self._old_keys):
            if (plaintext := self._open(key, ciphertext)) is not None:
                return plaintext
        raise SerializationError(
            "Cannot decrypt a stored value: the key is wrong, or the value was altered. If the key "
            "has been changed, give the earlier key in SURESTEP_AES_OLD_KEYS, or as old_keys."
        )

    def has_encrypted(self, format: str, data: bytes) -> bool:
        """Tell whether a stored value is encrypted with the present key."""
        return format.endswith("+aes") and self._open(self._key, data) is not None

    def _open(self, key: bytes, ciphertext: bytes) -> bytes | None:
        nonce, tag, body = ciphertext[:16], ciphertext[16:32], ciphertext[32:]
        with suppress(ValueError):
            return bytes(self._cipher(key, nonce=nonce).decrypt_and_verify(body, tag))
        return None


def _is_key(key: object) -> bool:
    return isinstance(key, bytes) and len(key) in _KEY_SIZES
