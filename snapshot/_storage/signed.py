"""Ranges of S3's objects, fetched from URLs that s3fs signs. Its own requests cost several times the CPU."""

import functools
import math
import os
import ssl
import threading
import time
from typing import Any

import pyarrow as pa
import urllib3
from botocore.httpsession import get_cert_path  # type: ignore[import-untyped]
from botocore.utils import get_environ_proxies  # type: ignore[import-untyped]

from snapshot._storage.clock import RANGES_AT_ONCE

# botocore renews credentials ten minutes before they end, and S3 allows for a clock that is fifteen minutes off.
_KEPT_SECONDS, _VALID_SECONDS = 300, 1200
_KEPT_URLS = 4096
_PAUSE = 30.0
_PIECE_BYTES = 1 << 20


class SignedRanges:
    """For one process. It only ever gives the whole range: every fault is left for s3fs to meet again, and name."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem
        self._url = functools.lru_cache(_KEPT_URLS)(self._sign)
        self._signing = threading.Lock()  # many threads want one chunk's URL at once
        self._pool: urllib3.PoolManager | None = None
        self._paused_until = -math.inf

    def get(self, path: str, start: int, stop: int) -> pa.Buffer | None:
        if (now := time.monotonic()) < self._paused_until:
            return None
        try:
            with self._signing:
                url = self._url(path, now // _KEPT_SECONDS)
            return self._download(self._pool, url, start, stop) if self._pool else None
        except urllib3.exceptions.SSLError:
            self._pause()
        except (urllib3.exceptions.HTTPError, OSError):
            pass
        return None

    def _pause(self) -> None:
        """The credentials may have ended, or the bucket may want headers, as for requester pays or a customer's key."""
        self._url.cache_clear()
        self._paused_until = time.monotonic() + _PAUSE

    def _sign(self, path: str, period: float) -> str:
        client = self._filesystem.s3
        client.meta.events.register("choose-signer.s3.GetObject", _version_4, "snapshot-version-4")
        url: str = self._filesystem.url(path, _VALID_SECONDS)
        self._pool = self._pool or _pool_like(self._filesystem, url)
        if self._pool is None:
            self._paused_until = math.inf
        return url

    def _download(self, pool: urllib3.PoolManager, url: str, start: int, stop: int) -> pa.Buffer | None:
        headers = {"Range": f"bytes={start}-{stop - 1}"}
        reply = pool.urlopen("GET", url, False, headers=headers, preload_content=False, decode_content=False)
        with reply:
            if reply.status == 206 and reply.headers.get("Content-Range", "").startswith(f"bytes {start}-{stop - 1}/"):
                data = pa.allocate_buffer(stop - start)  # Arrow's pool has huge pages
                view, done = memoryview(data).cast("B"), 0
                while count := reply.readinto(view[done : done + _PIECE_BYTES]):
                    done += count
                return data if done == len(data) else None
            if reply.status not in (206, 404, 416, 429) and reply.status < 500:
                self._pause()
            return None


def _version_4(signature_version: object, **_: object) -> str | None:
    """In old regions botocore would sign a URL with version 2, which new buckets refuse."""
    return "s3v4-query" if signature_version in ("s3v4-query", "v4-query") else None


def _pool_like(filesystem: Any, url: str) -> urllib3.PoolManager | None:
    """Connections that trust what s3fs's do. None where those need a proxy, or TLS of another kind."""
    config, verify = filesystem.s3.meta.config, filesystem.client_kwargs.get("verify")
    verify = filesystem.session.get_config_variable("ca_bundle") or True if verify is None else verify
    proxies = get_environ_proxies(url) if config.proxies is None else config.proxies
    has_own_tls = verify is False or config.client_cert or config.connector_args.get("ssl_context")
    if url.partition(":")[0] in proxies or has_own_tls:
        return None
    authorities = os.fspath(get_cert_path(verify)) if url.startswith("https:") else None
    return _pool(os.getpid(), authorities, config.connect_timeout, config.read_timeout)


@functools.cache
def _pool(pid: int, authorities: str | None, connect_timeout: float, read_timeout: float) -> urllib3.PoolManager:
    """All of a process's datasets share it, or a mixture would run out of file descriptors."""
    return urllib3.PoolManager(
        maxsize=RANGES_AT_ONCE,
        retries=False,
        timeout=urllib3.Timeout(connect=connect_timeout, read=read_timeout),
        ssl_context=ssl.create_default_context(cafile=authorities) if authorities else None,
    )
