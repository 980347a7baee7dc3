"""What a serializer and a cipher must offer."""

from contextvars import ContextVar
from typing import Any, Protocol, runtime_checkable

__all__ = ["CipherProtocol", "SerializerProtocol", "expected_types"]

expected_types: ContextVar[tuple[Any, ...]] = ContextVar("expected_types", default=())
"""The schemas and annotations of the graph whose thread is being read.

A class defined inside a function cannot be found by name, but these lead to it.
"""


@runtime_checkable
class SerializerProtocol(Protocol):
    """Turns a value into a format name and bytes, and back."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]: ...

    def loads_typed(self, data: tuple[str, bytes]) -> Any: ...


class CipherProtocol(Protocol):
    """Turns bytes into a cipher name and ciphertext, and back."""

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]: ...

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes: ...
