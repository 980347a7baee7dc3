"""Puts a server on loopback as far away as one across a network.

The proxy is a process of its own, so that it takes no time from the interpreter that is measured.
"""

import queue
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def delayed(url, seconds=0.001):
    """Give a URL like ``url``, at which every byte takes ``seconds`` longer in each direction."""
    port = urlsplit(url).port
    command = [sys.executable, __file__, str(port), str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            yield url.replace(f":{port}/", f":{int(proxy.stdout.readline())}/")
        finally:
            proxy.kill()


def _carry(source, target, seconds):
    """Read in one OS thread and write in another, so that messages travel at the same time."""
    in_flight = queue.SimpleQueue()

    def deliver():
        with suppress(OSError):
            while message := in_flight.get():
                due, data = message
                time.sleep(max(due - time.perf_counter(), 0))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    writer = threading.Thread(target=deliver)
    writer.start()
    with suppress(OSError):
        while data := source.recv(2**18):
            in_flight.put((time.perf_counter() + seconds, data))
    in_flight.put(None)
    writer.join()


def _serve(port, seconds):
    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server:
                for end in self.request, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                replies = threading.Thread(target=_carry, args=(server, self.request, seconds))
                replies.start()
                _carry(self.request, server, seconds)
                replies.join()

    socketserver.ThreadingTCPServer.request_queue_size = 128
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        print(proxy.server_address[1], flush=True)
        proxy.serve_forever()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), float(sys.argv[2]))
