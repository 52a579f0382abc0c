"""moto's S3 server, with its writes made one at a time: only then are its conditional writes atomic."""

import io
import logging
import sys
import threading

from moto.server import create_backend_app
from werkzeug.serving import make_server


def serve(port):
    app, lock = create_backend_app("s3"), threading.Lock()

    def one_at_a_time(environ, start_response):
        # The body is read first, so that a frozen client cannot hold the lock. Listings race with writes too.
        if length := int(environ.get("CONTENT_LENGTH") or 0):
            body = environ["wsgi.input"].read(length)
            environ["wsgi.input"] = io.BytesIO(body)
        with lock:
            return list(app(environ, start_response))

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    make_server("127.0.0.1", port, one_at_a_time, threaded=True).serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
