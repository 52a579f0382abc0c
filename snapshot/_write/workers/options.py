"""The options that every way of writing shares, checked once, before anything is created."""

import functools
import json
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa

from snapshot._arguments import byte_count, one_of, seconds, whole_number
from snapshot._format.codecs import compression_named
from snapshot._format.rowtype import RowType
from snapshot._format.rules import Rules
from snapshot._table.request import MODES
from snapshot.errors import InvalidArgumentError


@dataclass(frozen=True, kw_only=True)
class SaveOptions:
    """Plain values only, as they travel to every worker. The defaults are those of `save`."""

    map_batch_size: int | None = None
    concurrency: int | None = None
    retries: int = 0
    workers: int | None = None
    compression: str = "auto"
    mode: str = "create"
    force: bool = False
    retry_skipped: bool = False
    order: Literal["source", "arrival"] = "source"
    schema: pa.Schema | None = None
    exact: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    chunk_bytes: int = 64 << 20
    flush_interval: float = 10.0
    lease: float = 30.0
    max_errors: int = 0
    progress: bool | None = None
    finish: bool = True
    resources: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def checked(**given: object) -> "SaveOptions":
        """From arguments as users write them."""
        if unknown := given.keys() - _CHECKS.keys():
            raise InvalidArgumentError(f"A save has no option {min(unknown)!r}. See help(snapshot.save).")
        return SaveOptions(**{name: _CHECKS[name](name, value) for name, value in given.items()})

    def rules(self, lenient: bool = False) -> Rules:
        """By which rows are stored. `lenient` is the source's."""
        return Rules(lenient, self.exact, self.schema, stores=True)

    def empty_type(self, otherwise: pa.Schema | None = None) -> RowType | None:
        schema = otherwise if self.schema is None else self.rules().declared
        return None if schema is None else RowType(schema)


_Check = Callable[[str, object], Any]  # from an option's name and what was given, to its value


def _optional(check: _Check) -> _Check:
    return lambda name, value: None if value is None else check(name, value)


def _flag(name: str, value: object) -> bool:
    return bool(value)


def _schema(name: str, schema: object) -> pa.Schema:
    try:
        return pa.schema(schema)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{name} must be an Arrow schema or a dict of Arrow types: {error}") from error


def _metadata(name: str, metadata: object) -> dict[str, Any]:
    """Refuses what would not come back as it went in."""
    if metadata is None:
        return {}
    try:
        if not isinstance(metadata, Mapping) or not _has_text_keys(metadata):
            raise TypeError("it is not a dict with text keys")
        plain: dict[str, Any] = json.loads(json.dumps(dict(metadata), allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{name} must be a dict of JSON values: {error}.") from error
    return plain


def _resources(name: str, given: object) -> dict[str, float]:
    def is_amount(amount: object) -> bool:
        return isinstance(amount, numbers.Real) and not isinstance(amount, bool) and 0 < float(amount) < math.inf

    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(k, str) and is_amount(n) for k, n in given.items()):
        raise InvalidArgumentError(f'{name} must be a dict of positive numbers, such as {{"GPU": 1}}, not {given!r}.')
    return {key: int(amount) if amount % 1 == 0 else float(amount) for key, amount in given.items()}


def _has_text_keys(value: object) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and _has_text_keys(item) for key, item in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_text_keys, value))


_CHECKS: dict[str, _Check] = {
    "map_batch_size": _optional(functools.partial(whole_number, least=1)),
    "concurrency": _optional(functools.partial(whole_number, least=1)),
    "retries": whole_number,
    "workers": _optional(functools.partial(whole_number, least=1)),
    "compression": lambda _, value: compression_named(value),
    "mode": functools.partial(one_of, choices=MODES),
    "force": _flag,
    "retry_skipped": _flag,
    "order": functools.partial(one_of, choices=("source", "arrival")),
    "schema": _optional(_schema),
    "exact": _flag,
    "metadata": _metadata,
    "chunk_bytes": byte_count,
    "flush_interval": seconds,
    "lease": seconds,
    "max_errors": whole_number,
    "progress": _optional(_flag),
    "finish": _flag,
    "resources": _resources,
}
