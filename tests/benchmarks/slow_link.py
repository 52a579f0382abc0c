"""A TCP proxy on loopback that holds each request back, as the distance to an object store does."""

import contextlib
import math
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit

_OVERSLEEP = 0.002  # that a connection may make up for


@contextlib.contextmanager
def delayed(endpoint, delay, rate=math.inf):
    """Yields the proxy's endpoint. Each connection carries `rate` bytes a second of replies. Uploads would crawl."""
    address = urlsplit(endpoint)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((address.hostname, address.port)) as upstream:
                replies = threading.Thread(target=_pump, args=(upstream, self.request, 0, rate), daemon=True)
                replies.start()
                _pump(self.request, upstream, delay)
                replies.join()

    with _Server(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256  # a client whose connection is dropped waits a second to try again


def _pump(source, sink, delay, rate=math.inf):
    buffer, free_at = memoryview(bytearray(1 << (12 if delay else 18))), 0
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while size := source.recv_into(buffer):
            now = time.monotonic()
            free_at = max(free_at, now - _OVERSLEEP) + size / rate
            if (pause := max(delay, free_at - now)) > 0:
                time.sleep(pause)
            sink.sendall(buffer[:size])
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
