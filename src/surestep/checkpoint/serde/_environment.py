"""The key with which surestep's commands read and write a database."""

import os

from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.errors import StorageError


def with_environment_key(serde: SerializerProtocol) -> SerializerProtocol:
    """Return a serializer that encrypts with ``LANGGRAPH_AES_KEY``, if that is set."""
    if not os.environ.get("LANGGRAPH_AES_KEY"):
        return serde
    try:
        return EncryptedSerializer.from_pycryptodome_aes(serde)
    except ValueError as error:
        raise StorageError(f"LANGGRAPH_AES_KEY is not a key. {error}") from error
