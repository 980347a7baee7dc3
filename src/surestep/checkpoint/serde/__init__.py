"""Serializers, which turn state into bytes and back."""

from surestep.checkpoint.serde._plain import loads_plain
from surestep.checkpoint.serde._registry import register_type
from surestep.checkpoint.serde._tags import FORMAT

__all__ = ["FORMAT", "loads_plain", "register_type"]
