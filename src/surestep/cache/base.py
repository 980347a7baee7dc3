"""The cache protocol."""

from surestep._storage.protocols.cache import BaseCache, FullKey, Namespace, ValueT

__all__ = ["BaseCache", "FullKey", "Namespace", "ValueT"]
