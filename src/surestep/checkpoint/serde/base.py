"""What a serializer and a cipher must offer."""

from typing import Protocol

from surestep._storage.serializer.base import SerializerProtocol, expected_types

__all__ = ["CipherProtocol", "SerializerProtocol", "expected_types"]


class CipherProtocol(Protocol):
    """Turns bytes into a cipher name and ciphertext, and back."""

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]: ...

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes: ...
