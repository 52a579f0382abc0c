"""An HTTP proxy on loopback, through which a test makes a real S3 server misbehave."""

import contextlib
import http.client
import http.server
import threading


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128  # or parallel requests are dropped, and sent again a second later


@contextlib.contextmanager
def serving(handler):
    server = _Server(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def faulty(endpoint, fault_for):
    """`fault_for(method, path, headers)` may change the headers, and returns None or the name of a fault."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body, headers = self.rfile.read(int(self.headers.get("Content-Length", 0))), dict(self.headers)
            fault = fault_for(self.command, self.path, headers)
            if fault in ERRORS:
                return self.refuse(*ERRORS[fault])
            with contextlib.closing(http.client.HTTPConnection(endpoint.removeprefix("http://"))) as upstream:
                upstream.request(self.command, self.path, body, headers)
                reply = upstream.getresponse()
                data = reply.read()
            if fault == "completed twice":
                return self.refuse(*ERRORS["no upload"])
            if fault == "lost reply":
                self.close_connection = True
                return None
            kept = [(k, v) for k, v in reply.getheaders() if k.lower() not in ("transfer-encoding", "connection")]
            return self.answer(reply.status, kept, data[: len(data) // 2] if fault == "cut reply" else data)

        def refuse(self, status, code):
            text = f"<Error><Code>{code}</Code><Message>{code} for {self.headers['Authorization']}</Message></Error>"
            self.answer(status, [("Content-Length", len(text))], text.encode())

        def answer(self, status, headers, data):
            self.send_response_only(status)
            for name, value in [*headers, ("Connection", "close")]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward

    return serving(Handler)


ERRORS = {
    "throttle": (503, "SlowDown"),
    "conflict": (409, "ConditionalRequestConflict"),
    "deny": (403, "AccessDenied"),
    "unknown header": (501, "NotImplemented"),
    "no upload": (404, "NoSuchUpload"),
}
