"""A TCP proxy on loopback that holds each request back, as the distance to an object store does."""

import contextlib
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit


@contextlib.contextmanager
def delayed(endpoint, delay):
    """Yields the proxy's endpoint. Replies flow at full speed; uploads would crawl, so send those directly."""
    address = urlsplit(endpoint)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((address.hostname, address.port)) as upstream:
                replies = threading.Thread(target=_pump, args=(upstream, self.request, 0), daemon=True)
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


def _pump(source, sink, delay):
    buffer = memoryview(bytearray(1 << 20))
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while size := source.recv_into(buffer):
            if delay:
                time.sleep(delay)
            sink.sendall(buffer[:size])
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
