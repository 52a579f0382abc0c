"""S3 servers on loopback."""

import contextlib
import http.client
import os
import pathlib
import secrets
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass

KEY, SECRET = "dummy-key", "dummy-secret-value"
BUCKET = "tests"
_processes = {}


@dataclass
class Place:
    """Where a test may save. `env` gives another process the same access as `options`."""

    url: str
    options: dict | None
    env: dict


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def place_at(endpoint):
    env = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    env |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    return Place(f"s3://{BUCKET}/{secrets.token_hex(6)}", {"endpoint_url": endpoint, "key": KEY, "secret": SECRET}, env)


def moto():
    port, python = free_port(), os.environ.get("PYTHON_WITH_MOTO", sys.executable)
    return _serving([python, str(pathlib.Path(__file__).with_name("s3_server.py")), str(port)], port, {})


def minio(folder):
    port = free_port()
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder)]
    command += ["--console-address", f"127.0.0.1:{free_port()}"]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    return _serving(command, port, settings, "/minio/health/cluster")


@contextlib.contextmanager
def frozen(endpoint):
    """The server's connections stay open, and nothing is answered."""
    _processes[endpoint].send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        _processes[endpoint].send_signal(signal.SIGCONT)


def _is_ready(port, page):
    """MinIO listens well before it is ready, and answers 503 until then."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("GET", page)
            return connection.getresponse().status == 200
        except ConnectionError:
            return False


@contextlib.contextmanager
def _serving(command, port, env, page="/"):
    import s3fs

    server = subprocess.Popen(command, env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while not _is_ready(port, page):
            assert server.poll() is None, f"{command} did not start"
            time.sleep(0.05)
        endpoint = f"http://127.0.0.1:{port}"
        s3fs.S3FileSystem(**place_at(endpoint).options).mkdir(BUCKET)
        _processes[endpoint] = server
        yield endpoint
    finally:
        server.kill()
        server.wait()
