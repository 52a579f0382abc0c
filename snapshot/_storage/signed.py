"""Ranges of S3's objects, fetched from URLs that s3fs signs.

A request of s3fs's own takes four times the CPU, and one of urllib3's nearly twice. obstore hangs after a fork.
"""

import collections
import contextlib
import functools
import math
import os
import ssl
import threading
import time
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import pyarrow as pa
from botocore.httpsession import get_cert_path  # type: ignore[import-untyped]
from botocore.utils import get_environ_proxies  # type: ignore[import-untyped]

# botocore renews credentials ten minutes before they end, and S3 allows for a clock that is fifteen minutes off.
_KEPT_SECONDS, _VALID_SECONDS = 300, 1200
_KEPT_URLS = 4096
_LARGEST_SHARED = 512 << 10
_PAUSE_SECONDS = 30.0
_IDLE_SECONDS = 10.0  # S3 closes a connection after twenty


class _Server(NamedTuple):
    address: str
    authorities: str | None  # the file of those that may vouch for it; None without TLS
    timeout: float


class SignedRanges:
    """For one process. It only ever gives the whole range: every fault is left for s3fs to meet again, and name."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem
        self._url = functools.lru_cache(_KEPT_URLS)(self._sign)
        self._server = functools.cache(functools.partial(_server_for, filesystem))
        self._signing = threading.Lock()  # many threads want one chunk's URL at once
        self._paused_until = -math.inf

    def get(self, path: str, start: int, stop: int) -> pa.Buffer | None:
        if (now := time.monotonic()) < self._paused_until:
            return None
        with self._signing:
            connections, target = self._url(path, now // _KEPT_SECONDS)
        if connections is None:
            self._paused_until = math.inf
            return None
        connection = connections.take()
        try:
            data = self._download(connection, target, start, stop)
        except (HTTPException, OSError) as error:
            data = None
            if isinstance(error, ssl.SSLCertVerificationError):
                self._pause()
        if data is None:
            connection.close()
        else:
            connections.give_back(connection)
        return data

    def _sign(self, path: str, period: float) -> tuple["_Connections | None", str]:
        self._filesystem.s3.meta.events.register("choose-signer.s3.GetObject", _version_4, "snapshot-version-4")
        url = urlsplit(self._filesystem.url(path, _VALID_SECONDS))
        server = self._server(url.scheme, url.netloc)
        return _connections(server, os.getpid()) if server else None, f"{url.path}?{url.query}".rstrip("?")

    def _download(self, connection: HTTPConnection, target: str, start: int, stop: int) -> pa.Buffer | None:
        connection.request("GET", target, headers={"Range": f"bytes={start}-{stop - 1}"})
        with connection.getresponse() as reply:
            if reply.status == 206 and reply.getheader("Content-Range", "").startswith(f"bytes {start}-{stop - 1}/"):
                data = _room_for(stop - start)
                return data if reply.readinto(memoryview(data).cast("B")) == len(data) and not reply.read(1) else None
            if reply.status not in (206, 404, 416, 429) and reply.status < 500:
                self._pause()
            return None

    def _pause(self) -> None:
        """The credentials may have ended, or the bucket may want headers, as for requester pays or a customer's key."""
        self._url.cache_clear()
        self._paused_until = time.monotonic() + _PAUSE_SECONDS


def _room_for(size: int) -> pa.Buffer:
    """Arrow's pool has huge pages, but cuts smaller buffers from megabytes that it keeps for each thread."""
    return pa.allocate_buffer(size, pa.system_memory_pool() if size <= _LARGEST_SHARED else None)


def _version_4(signature_version: object, **_: object) -> str | None:
    """In old regions botocore would sign a URL with version 2, which new buckets refuse."""
    return "s3v4-query" if signature_version in ("s3v4-query", "v4-query") else None


def _server_for(filesystem: Any, scheme: str, address: str) -> _Server | None:
    """None where s3fs would reach it through a proxy, or with TLS of another kind."""
    config, verify = filesystem.s3.meta.config, filesystem.client_kwargs.get("verify")
    if verify is None:
        verify = filesystem.session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE", True)
    proxies = get_environ_proxies(f"{scheme}://{address}") if config.proxies is None else config.proxies
    if scheme in proxies or not verify or config.client_cert or (config.connector_args or {}).get("ssl_context"):
        return None
    return _Server(address, os.fspath(get_cert_path(verify)) if scheme == "https" else None, config.read_timeout)


class _Connections:
    """The idle ones to a server. Thread-safe."""

    def __init__(self, server: _Server) -> None:
        self._server = server
        self._tls = ssl.create_default_context(cafile=server.authorities) if server.authorities else None
        self._idle: collections.deque[tuple[HTTPConnection, float]] = collections.deque()

    def take(self) -> HTTPConnection:
        with contextlib.suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _IDLE_SECONDS:
                    return connection
                connection.close()
        address, _, timeout = self._server
        if self._tls:
            return HTTPSConnection(address, timeout=timeout, context=self._tls)
        return HTTPConnection(address, timeout=timeout)

    def give_back(self, connection: HTTPConnection) -> None:
        self._idle.append((connection, time.monotonic()))


@functools.cache
def _connections(server: _Server, pid: int) -> _Connections:
    """All of a process's datasets share them, or a mixture would run out of file descriptors."""
    return _Connections(server)
