"""Keeps a user's code off the network while a check calls it."""

from __future__ import annotations

import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch


@contextmanager
def offline(
    allowed: Collection[str], refuse: Callable[[str], BaseException | None]
) -> Iterator[None]:
    """Raise ``refuse(host)`` wherever this process looks up, or connects to, any other host.

    ``refuse`` may return None to let a call through. This covers Python's own sockets, and so the
    usual HTTP clients, but not libraries with sockets of their own, such as libpq and gRPC.
    """
    hosts, resolve = {*allowed}, socket.getaddrinfo

    def check(host: Any) -> None:
        name = host.decode() if isinstance(host, bytes) else host
        if name is not None and name not in hosts and (error := refuse(name)):
            raise error

    def getaddrinfo(host: Any, *args: Any, **kwargs: Any) -> Any:
        check(host)
        found = resolve(host, *args, **kwargs)
        if host in hosts or (isinstance(host, bytes) and host.decode() in hosts):
            hosts.update(str(address[0]) for *_, address in found)
        return found

    def guarded(connect: Any) -> Any:
        def method(self: socket.socket, address: Any) -> Any:
            if self.family in (socket.AF_INET, socket.AF_INET6):
                check(address[0])
            return connect(self, address)

        return method

    methods = {name: guarded(getattr(socket.socket, name)) for name in ("connect", "connect_ex")}
    with patch.object(socket, "getaddrinfo", getaddrinfo), patch.multiple(socket.socket, **methods):
        yield
