"""A serializer that encrypts what another one writes."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from surestep._extras import needs_extra
from surestep.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from surestep.checkpoint.serde.jsonplus import JsonPlusSerializer
from surestep.errors import SerializationError

__all__ = ["EncryptedSerializer"]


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
        mode: int | None = None,
    ) -> Self:
        """Encrypt with AES, authenticated, and with a fresh nonce for each value.

        Args:
            serde: The serializer to wrap.
            key: 16, 24 or 32 bytes; by default the environment variable ``LANGGRAPH_AES_KEY``.
            mode: pycryptodome's ``AES.MODE_EAX``, which is the default, or ``AES.MODE_GCM``.

        Raises:
            ValueError: There is no key, or the key or the mode is unfit.
        """
        if key is None:
            if "LANGGRAPH_AES_KEY" not in os.environ:
                raise ValueError("LANGGRAPH_AES_KEY environment variable is not set.")
            key = os.environ["LANGGRAPH_AES_KEY"].encode()
        return cls(_Aes(key, mode), serde)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        format, plaintext = self.serde.dumps_typed(obj)
        ciphername, ciphertext = self.cipher.encrypt(plaintext)
        return f"{format}+{ciphername}", ciphertext

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        format, plus, ciphername = data[0].rpartition("+")
        if not plus:
            return self.serde.loads_typed(data)
        return self.serde.loads_typed((format, self.cipher.decrypt(ciphername, data[1])))


class _Aes:
    """Writes the nonce, the authentication tag and the ciphertext, in that order."""

    def __init__(self, key: bytes, mode: Any) -> None:
        with needs_extra("encryption", "EncryptedSerializer.from_pycryptodome_aes()"):
            from Crypto.Cipher import AES

        if not isinstance(key, bytes) or len(key) not in (16, 24, 32):
            raise ValueError("The AES key must be 16, 24, or 32 bytes long.")
        if mode not in (None, AES.MODE_EAX, AES.MODE_GCM):
            raise ValueError("The AES mode must be MODE_EAX or MODE_GCM, which detect tampering.")
        self._cipher: Callable[..., Any] = partial(AES.new, key, mode or AES.MODE_EAX)

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        nonce = os.urandom(16)
        ciphertext, tag = self._cipher(nonce=nonce).encrypt_and_digest(plaintext)
        return "aes", nonce + tag + ciphertext

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        if ciphername != "aes":
            raise SerializationError(f"Cannot decrypt a value that {ciphername!r} encrypted.")
        nonce, tag, body = ciphertext[:16], ciphertext[16:32], ciphertext[32:]
        try:
            plaintext: bytes = self._cipher(nonce=nonce).decrypt_and_verify(body, tag)
        except ValueError as error:
            raise SerializationError(
                "Cannot decrypt a stored value: the key is wrong, or the value was altered."
            ) from error
        return plaintext
