"""fsspec file systems for URLs, and URLs that are safe to show."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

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
# In Azure's container@account there is no secret, so only HTTP loses a user name that has no password.
_USER = re.compile(r"(https?://(?=[^/\s]*@)|://(?=[^/\s]*:[^/\s]*@))[^/\s]*@")
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*")
_SECRET_NAME = re.compile("key|secret|token|password|credential|auth|sig|connection_string|cookie", re.IGNORECASE)


def scheme_of(url: str) -> str | None:
    match = _SCHEME.match(url)
    return match[1].lower() if match else None


def without_credentials(text: str) -> str:
    """Any text with the user information and the queries cut from its URLs."""
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


def redact(text: str, url: str, options: StorageOptions) -> str:
    """Text from a client library, without any secret that it was given."""
    found = list(_secrets(options or {}, False))
    found += [unquote(password) for password in re.findall(r"://[^/:@]*:([^/]*)@", url)]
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


def open_filesystem(url: str, options: StorageOptions) -> tuple[Any, str]:
    """The file system for a URL, with no listing cache, and the path in it. It must not cross a fork."""
    import fsspec

    scheme = scheme_of(url)
    shown = without_credentials(url)
    settings = {**(options or {}), "use_listings_cache": False}
    if EXTRAS.get(scheme or "") == "s3":
        # By default s3fs asks for a file's size before each read, and keeps only ten connections.
        pool = {"max_pool_connections": 2 * PARALLEL_REQUESTS, **settings.get("config_kwargs", {})}
        settings = {"max_concurrency": 1, **settings, "config_kwargs": pool}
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


def may_pass(error: BaseException) -> bool:
    """Whether trying a remote call again could help. Clients wrap faults in many types, so most count."""
    status = getattr(error, "status", None) or getattr(error, "status_code", None) or getattr(error, "code", None)
    if isinstance(status, int) and 400 <= status < 500 and status not in (408, 409, 412, 429):
        return False
    if re.search("Credential|Authentication|ParamValidation|Region", type(error).__name__):
        return False
    if re.search("NoSuchBucket|bucket does not exist|StorageFull|QuotaExceeded", f"{error} {error.__cause__}"):
        return False
    return not isinstance(error, PermissionError | TypeError | NotImplementedError | AttributeError)
