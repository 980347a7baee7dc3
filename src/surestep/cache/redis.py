"""A cache on a Redis server."""

import json
import logging
import math
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from surestep._extras import needs_extra
from surestep._storage.caches.builtin import BuiltinCache, Encoded, Entry
from surestep.cache.base import FullKey, Namespace, ValueT
from surestep.checkpoint.serde.base import SerializerProtocol
from surestep.errors import StorageError

with needs_extra("redis", "RedisCache"):
    from redis import RedisError
    from redis.client import NEVER_DECODE

__all__ = ["RedisCache"]

_log = logging.getLogger("surestep.cache")


class RedisCache(BuiltinCache[ValueT]):
    """Keeps values, under keys that begin with ``prefix``, through a sync ``redis.Redis`` client.

    While the server cannot be reached, nodes run as if nothing were cached, and a warning is
    logged. Only `clear` raises, since what it failed to forget would be served later.
    """

    def __init__(
        self,
        redis: Any,
        *,
        serde: SerializerProtocol | None = None,
        prefix: str = "langgraph:cache:",
    ) -> None:
        super().__init__(serde=serde)
        if hasattr(redis, "__await__") or not hasattr(redis, "pipeline"):
            raise TypeError(
                "RedisCache takes a sync client, such as redis.Redis.from_url(url), which serves "
                f"async graphs too; got {type(redis).__module__}.{type(redis).__name__}."
            )
        self.redis = redis
        self.prefix = prefix

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        starts = [self.prefix] if namespaces is None else map(self._start, namespaces)
        try:
            for start in starts:
                pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", start) + "*"
                names = self.redis.scan_iter(pattern, 1000)
                while some := list(islice(names, 1000)):
                    self.redis.unlink(*some)
        except RedisError as error:
            raise StorageError(f"The Redis cache could not be cleared: {error}") from error

    def _read(self, keys: list[FullKey]) -> list[tuple[FullKey, Encoded]]:
        if not keys:
            return []
        try:
            # As bytes, even from a client made with decode_responses=True.
            found = self.redis.execute_command("MGET", *map(self._name, keys), **{NEVER_DECODE: []})
        except RedisError as error:
            _log.warning("The Redis cache could not be read: %s", error)
            return []
        parts = [(key, stored.partition(b"\n")) for key, stored in zip(keys, found) if stored]
        return [(key, (format.decode(), data)) for key, (format, _, data) in parts]

    def _write(self, entries: list[Entry]) -> None:
        pipeline = self.redis.pipeline(transaction=False)
        for key, (format, data), ttl in entries:
            if ttl is not None and ttl <= 0:
                pipeline.unlink(self._name(key))
            else:
                life = None if ttl is None else math.ceil(ttl * 1000)
                pipeline.set(self._name(key), format.encode() + b"\n" + data, px=life)
        try:
            pipeline.execute()
        except RedisError as error:
            _log.warning("The Redis cache could not be written: %s", error)

    def _start(self, namespace: Namespace) -> str:
        return self.prefix + json.dumps(namespace)

    def _name(self, key: FullKey) -> str:
        return self._start(key[0]) + json.dumps(key[1])
