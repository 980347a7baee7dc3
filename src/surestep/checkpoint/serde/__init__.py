"""Serializers, which turn state into bytes and back."""

from surestep._storage.serializer.base import FORMAT
from surestep._storage.serializer.display import PlainSerializer, loads_plain
from surestep._storage.serializer.registry import register_type

__all__ = ["FORMAT", "PlainSerializer", "loads_plain", "register_type"]
