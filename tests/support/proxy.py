"""A TCP proxy on loopback that fails as networks do."""

import select
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy(socketserver.ThreadingTCPServer):
    """Stands before the server of a URL. Use it in a ``with`` block."""

    daemon_threads = True
    block_on_close = False
    silent = False
    """Whether it takes in everything, and passes on nothing."""
    trips = 0
    """How often a client has spoken after the server did, and so begun a round trip."""

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port = urlsplit(url).port
        self.url = url.replace(f":{self.port}/", f":{self.server_address[1]}/")
        self.cuts = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def cut_at(self, text, *, delivered):
        """End the next connection that sends ``text``, before or after the server acts on it."""
        self.cuts.append((text, delivered))

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client, proxy, spoke_last = self.request, self.server, None
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.port)) as server:
            while True:
                [source, *_], _, _ = select.select([client, server], [], [])
                if not (data := source.recv(65536)):
                    return
                proxy.trips += source is client and spoke_last is not client
                spoke_last = source
                if source is client and proxy.cuts and proxy.cuts[0][0] in data:
                    if proxy.cuts.pop(0)[1]:
                        server.sendall(data)
                        server.recv(65536)
                    return
                if not proxy.silent:
                    (server if source is client else client).sendall(data)
