"""The default serializer."""

from surestep._storage.serializer.jsonplus import JsonPlusSerializer

__all__ = ["JsonPlusSerializer"]
