"""Checks on the arguments that many public calls share."""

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
