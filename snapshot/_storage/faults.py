"""What the errors of the clients mean. Each library reports the same fault in its own way."""

import re

THROTTLED = re.compile("slow ?down|request rate|rate ?limit|too many requests|server ?busy", re.IGNORECASE)
_PASSING_REFUSALS = (408, 409, 412, 429)
_LASTING_TYPES = re.compile("Credential(?!Retrieval)|Authentication|ParamValidation|Region")
# gcsfs gives a 403 or a 400 no status, only these first words.
_LASTING_WORDS = re.compile("^Forbidden: |^Bad Request: |NoSuchBucket|bucket does not exist|StorageFull|QuotaExceeded")


def status_of(error: BaseException) -> int | None:
    """The HTTP status, where aiohttp, gcsfs or Azure's client gives one."""
    status = getattr(error, "status", None) or getattr(error, "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def is_not_implemented(error: BaseException) -> bool:
    """Whether the answer was 501. s3fs keeps botocore's error as the cause of its own."""
    response = getattr(error.__cause__, "response", None)
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
    return (status or status_of(error)) == 501


def behind_not_found(error: FileNotFoundError) -> BaseException:
    """fsspec reports every failed question to a web server as a missing file. This is what really happened."""
    cause = error.__cause__
    return error if cause is None or status_of(cause) == 404 else cause


def may_pass(error: BaseException) -> bool:
    """Whether trying a remote call again could help. Clients wrap faults in many types, so most count."""
    if str(error).startswith("Forbidden: ") and THROTTLED.search(str(error).partition("\n")[2]):
        return True  # GCS may throttle with a 403
    status = status_of(error)
    if status and 400 <= status < 500 and status not in _PASSING_REFUSALS:
        return False
    if _LASTING_TYPES.search(type(error).__name__) or _LASTING_WORDS.search(f"{error} {error.__cause__}"):
        return False
    return not isinstance(error, FileNotFoundError | PermissionError | TypeError | NotImplementedError | AttributeError)
