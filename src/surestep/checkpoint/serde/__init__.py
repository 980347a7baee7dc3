"""Serializers, which turn state into bytes and back."""

from surestep._storage.serializer.plain import loads_plain
from surestep._storage.serializer.registry import register_type
from surestep._storage.serializer.tags import FORMAT

__all__ = ["FORMAT", "loads_plain", "register_type"]
