"""The options that every way of writing shares, checked before anything is created."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from snapshot._arguments import byte_count, seconds, whole_number
from snapshot._format.codecs import compression_named
from snapshot._format.rowtype import RowType
from snapshot.errors import InvalidArgumentError

DEFAULT_LEASE = 30.0


@dataclass(frozen=True)
class Settings:
    compression: str
    chunk_bytes: int
    flush_interval: float
    schema: pa.Schema | None
    lease: float
    max_errors: int

    @staticmethod
    def checked(
        compression: object,
        chunk_bytes: object,
        flush_interval: object,
        schema: object,
        lease: object = DEFAULT_LEASE,
        max_errors: object = 0,
    ) -> "Settings":
        return Settings(
            compression_named(compression),
            byte_count("chunk_bytes", chunk_bytes),
            seconds("flush_interval", flush_interval),
            _schema(schema),
            seconds("lease", lease),
            whole_number("max_errors", max_errors),
        )

    def empty_type(self, otherwise: pa.Schema | None = None) -> RowType | None:
        schema = otherwise if self.schema is None else self.schema
        return None if schema is None else RowType(schema)


def _schema(schema: object) -> pa.Schema | None:
    try:
        return None if schema is None else pa.schema(schema)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"schema must be an Arrow schema or a dict of Arrow types: {error}") from error


def checked_metadata(metadata: object) -> dict[str, Any]:
    """Refuses what would not come back as it went in."""
    if metadata is None:
        return {}
    try:
        if not isinstance(metadata, Mapping) or not _has_text_keys(metadata):
            raise TypeError("it is not a dict with text keys")
        plain: dict[str, Any] = json.loads(json.dumps(dict(metadata), allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"metadata must be a dict of JSON values: {error}.") from error
    return plain


def _has_text_keys(value: object) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and _has_text_keys(item) for key, item in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_text_keys, value))
