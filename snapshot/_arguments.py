"""Checks on the arguments that many public calls share."""

import datetime
import importlib
import math
import numbers
import os
import re
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any, TypeAlias

from snapshot.errors import FailedPreconditionError, InvalidArgumentError

PathLike: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_TAG = re.compile(r"(?!\d+\Z)[^\W_][\w.+/-]{0,99}")


def byte_count(name: str, value: object) -> int:
    """A positive size, given as a number or as text such as "64MiB" or "1.5 GB"."""
    size = 0
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = int(float(number) * (1024 if binary else 1000) ** power)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        size = int(float(value))
    if size < 1:
        raise InvalidArgumentError(f'{name} must be a positive number of bytes or text like "64MiB", not {value!r}.')
    return size


def whole_number(name: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InvalidArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InvalidArgumentError(f"{name} must be a positive number of seconds, not {value!r}.")
    return float(value)


def timeout_seconds(value: object) -> float:
    """A timeout, where None is forever and 0 is not at all."""
    if value is None or value == math.inf:
        return math.inf
    return 0.0 if value == 0 else seconds("timeout", value)


def duration(name: str, value: object) -> float:
    """In seconds. It may be 0."""
    number = value.total_seconds() if isinstance(value, datetime.timedelta) else value
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw]?)", value.strip())):
        number = float(match[1]) * _SECONDS_IN[match[2] or "s"]
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or not float(number) >= 0:
        raise InvalidArgumentError(
            f"{name} must be seconds, a timedelta, or text such as '30m', '12h', '7d' or '2w', not {value!r}."
        )
    return float(number)


def tag_name(name: object) -> str:
    if not isinstance(name, str) or not _TAG.fullmatch(name):
        raise InvalidArgumentError(
            f"A tag's name is up to 100 letters, digits and '_.-+/', starts with a letter or a digit, and is not a "
            f"whole number, which would be a version's. {name!r:.120} is not one."
        )
    return name


def version_or_tag(version: object) -> int | str | None:
    if isinstance(version, str) and not version.isdecimal():
        return tag_name(version)
    return None if version is None else whole_number("version", version, 1)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def missing_extra(extra: str, purpose: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"{purpose} needs the '{extra}' extra of snapshot-data. Install it, from a checkout with: "
        f"pip install '.[{extra}]'"
    )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error
