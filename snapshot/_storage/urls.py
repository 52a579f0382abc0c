"""fsspec file systems for URLs, and URLs that are safe to show."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from snapshot._arguments import StorageOptions, missing_extra
from snapshot._storage.clock import PARALLEL_REQUESTS
from snapshot.errors import FailedPreconditionError, InvalidArgumentError

EXTRAS = {
    **dict.fromkeys(["s3", "s3a"], "s3"),
    **dict.fromkeys(["gs", "gcs"], "gcs"),
    **dict.fromkeys(["az", "abfs", "abfss"], "azure"),
    **dict.fromkeys(["http", "https"], "http"),
}
_SCHEME = re.compile(r"([A-Za-z][\w+.-]*)(?:://|::)")
# A password may hold any of `/?#@`. A port is none, though a bucket has no port; nor is the `::` of a chain, or an ARN.
_PASSWORD = re.compile(
    r"(?:(?<=s3://)|(?<=s3a://)|(?<=gs://)|(?<=gcs://)|(?<=://)(?![^/\s:]*:\d*(?:[/?]|\s|$)))(?!arn:)([^/\s:\[]*):(?!:)"
    r"((?:(?!://|\?[\w.%~-]+=)\S){0,2000}|[^\s@]{0,2000})@",
    re.IGNORECASE,
)
# In Azure's container@account there is no secret, so only HTTP loses a user name that has no password.
_USER = re.compile(r"(https?://)[^/\s?]*@", re.IGNORECASE)
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*", re.IGNORECASE)
# Elsewhere `?` may be a glob's, so it takes a `key=` to make a query. HTTP clients also quote paths without a host.
_PARAMETERS = re.compile(r"(?<=\S)\?[\w.%~-]+=[^\s'\"]*")
_SECRET_NAME = re.compile("key|secret|token|password|credential|auth|sig|connection_string|cookie", re.IGNORECASE)


def scheme_of(url: str) -> str | None:
    match = _SCHEME.match(url)
    return match[1].lower() if match else None


def without_credentials(text: str) -> str:
    """Any text with the user information and the queries cut from its URLs."""
    return _PARAMETERS.sub("", _QUERY.sub(r"\1", _USER.sub(r"\1", _PASSWORD.sub("", text))))


def redact(text: str, url: str, options: StorageOptions) -> str:
    """Text from a client library, without any secret that it was given."""
    found = list(_secrets(options or {}, False))
    for user, password in _PASSWORD.findall(url):  # a client that takes it for a path quotes it in pieces
        pieces = [password, *re.split("[/?#@:]", password), user]
        found += [*pieces, *map(unquote, pieces), *map(quote, pieces)]
    found += [value for _, value in parse_qsl(url.partition("?")[2]) if len(value) > 7]
    text = without_credentials(text)
    for secret in sorted(filter(None, found), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text


def _secrets(options: Mapping[str, Any], all_secret: bool) -> Iterator[str]:
    for name, value in options.items():
        secret = all_secret or bool(_SECRET_NAME.search(str(name)))
        if isinstance(value, Mapping):
            yield from _secrets(value, secret)
        elif secret and isinstance(value, str):
            yield value


def _settings(url: str, options: StorageOptions) -> dict[str, Any]:
    settings = {**(options or {}), "use_listings_cache": False}
    for place, link in enumerate(url.split("::")):
        scheme = scheme_of(link) or ""
        adapt = {"s3": _for_s3, "http": _for_http}.get(EXTRAS.get(scheme, ""))
        if adapt and place:  # such as the address of an archive, whose options go under its scheme
            settings[scheme] = adapt(settings.get(scheme, {}))
        elif adapt:
            settings = adapt(settings)
    return settings


def _for_s3(settings: dict[str, Any]) -> dict[str, Any]:
    import fsspec.config

    # By default s3fs asks for a file's size before each read, and keeps only ten connections.
    config: dict[str, Any] = {"max_pool_connections": 2 * PARALLEL_REQUESTS}
    given = {**fsspec.config.conf.get("s3", {}), **settings}
    endpoint = given.get("endpoint_url") or (given.get("client_kwargs") or {}).get("endpoint_url")
    endpoint = endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and ".amazonaws.com" not in endpoint:
        # Many other servers refuse botocore's default checksums. Without them, the signature covers the body.
        names = ("request_checksum_calculation", "response_checksum_validation")
        config |= {name: "when_required" for name in names if f"AWS_{name.upper()}" not in os.environ}
    return {"max_concurrency": 1, **settings, "config_kwargs": config | (given.get("config_kwargs") or {})}


def _for_http(settings: dict[str, Any]) -> dict[str, Any]:
    """A server that compresses its answer takes a range from the compressed bytes."""
    given = settings.get("headers") or {}
    headers = {name: value for name, value in given.items() if name.lower() != "accept-encoding"}
    return {**settings, "headers": {**headers, "Accept-Encoding": "identity"}}


def import_client(url: str) -> None:
    """Importing is slow, and no fault of the store's. `open_filesystem` reports what is missing."""
    import fsspec

    with contextlib.suppress(ImportError, ValueError):
        fsspec.get_filesystem_class(scheme_of(url))


def open_filesystem(url: str, options: StorageOptions) -> tuple[Any, str]:
    """The file system for a URL, with no listing cache, and the path in it. It must not cross a fork."""
    import fsspec

    scheme = scheme_of(url)
    shown = without_credentials(url)
    settings = _settings(url, options)
    try:
        filesystem, path = fsspec.core.url_to_fs(url, **settings)
    except ImportError as error:
        if scheme in EXTRAS:
            raise missing_extra(EXTRAS[scheme], f"Opening {shown}") from error
        raise FailedPreconditionError(f"Opening {shown} needs a package that is missing: {error}") from error
    except (ValueError, TypeError) as error:
        reason = redact(str(error), url, options)
        raise InvalidArgumentError(f"Cannot open {shown}: {reason}. Check the URL and storage_options.") from None
    return filesystem, path
