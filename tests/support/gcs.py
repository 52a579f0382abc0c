"""A stand-in for as much of Google Cloud Storage's JSON API as gcsfs needs for small files in one bucket."""

import http.server
import json
import threading
from urllib.parse import parse_qsl, unquote, urlsplit


def handler(refusal=lambda method: None):
    """`refusal(method)` may return a status and a message with which to answer."""
    objects, lock = {}, threading.Lock()

    def described(name):
        return {"kind": "storage#object", "bucket": "bucket", "name": name, "size": str(len(objects[name]))}

    class Handler(http.server.BaseHTTPRequestHandler):
        def serve(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            query, name = dict(parse_qsl(url.query)), unquote(url.path.partition("/b/bucket/o/")[2])
            with lock:
                status, reply = refusal(self.command) or (
                    self.upload(body, query) if self.command == "POST" else self.look_up(name, query)
                )
            if status >= 400:
                reply = {"error": {"code": status, "message": reply or http.HTTPStatus(status).phrase}}
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response_only(status)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data)

        def upload(self, body, query):
            _, head, rest = body.split(b"\n\n", 2)
            name = json.loads(head.partition(b"\n--")[0])["name"]
            if query.get("ifGenerationMatch") == "0" and name in objects:
                return 412, None
            objects[name] = rest.rpartition(b"\n--")[0]
            return 200, described(name)

        def look_up(self, name, query):
            if not name:
                return 200, self.listing(query.get("prefix", ""), "delimiter" in query)
            if name not in objects:
                return 404, None
            if self.command == "DELETE":
                del objects[name]
                return 204, b""
            if query.get("alt") != "media":
                return 200, described(name)
            first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            data = objects[name][int(first) : int(last) + 1 if last else None]
            return (200, data) if data else (416, None)

        def listing(self, prefix, by_folder):
            below = sorted(name.removeprefix(prefix) for name in objects if name.startswith(prefix))
            folders = {prefix + name.partition("/")[0] + "/" for name in below if by_folder and "/" in name}
            items = [described(prefix + name) for name in below if not (by_folder and "/" in name)]
            return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

        do_GET = do_POST = do_DELETE = serve

    return Handler
