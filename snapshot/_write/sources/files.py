"""`snapshot.files`: files as the input of a save."""

import os
from dataclasses import dataclass, field
from typing import Any

from snapshot._arguments import PathLike, StorageOptions
from snapshot._storage.urls import without_credentials
from snapshot._write.sources.input_options import InputOptions, format_named
from snapshot.errors import InvalidArgumentError


@dataclass(frozen=True, repr=False)
class Files:
    """Patterns, and how to read what they match. Nothing is opened until a save starts."""

    patterns: tuple[str, ...]
    format: str | None = None
    options: InputOptions = field(default_factory=InputOptions)
    storage_options: StorageOptions = None

    def __repr__(self) -> str:
        shown = self.settings()
        if self.options.metadata:
            shown["metadata"] = without_credentials(self.options.metadata)
        settings = [f"{name}={value!r}" for name, value in shown.items()]
        return f"files({', '.join([repr(without_credentials(pattern)) for pattern in self.patterns] + settings)})"

    def settings(self) -> dict[str, Any]:
        return ({"format": self.format} if self.format else {}) | self.options.given()


def files(
    *patterns: PathLike, format: str | None = None, storage_options: StorageOptions = None, **options: Any
) -> Files:
    """Files, folders, globs, URLs and other snapshots as the `data` of a save. "-" is standard input.

    Each pattern's matches are read in natural order. Without `format`, it comes from each file's name and
    content: "jsonl", "json", "csv", "tsv", "text", "parquet", "arrow", "npy", "webdataset", "tfrecord", "mds",
    "megatron", or "bytes" for images and audio.

    The options are `split`, `sort`, `seed`, `path_column`, `partitions`, `allow_missing` and `underscored` for any
    files; `labels`, `classes`, `pair`, `metadata` and `file_column` for bytes; `decode` for pairs and WebDataset;
    `members` for WebDataset; `int96_unit` for Parquet; `encoding` and `max_line_bytes` for text of any kind; and
    `delimiter`, `quote`, `escape`, `decimal`, `thousands`, `skip_rows`, `header`, `names` and `text_columns` for CSV.
    """
    if not patterns:
        raise InvalidArgumentError("files() needs at least one file, folder, glob or URL.")
    for pattern in patterns:
        if not isinstance(pattern, str | os.PathLike) or pattern == "":
            advice = " To give a list, write files(*paths)." if isinstance(pattern, list | tuple) else ""
            raise InvalidArgumentError(f"files() takes paths, globs and URLs, not {pattern!r:.80}.{advice}")
    parsed = InputOptions.parse(options)
    if format is not None:
        format = format_named(format)
        parsed.check_used_by([format])
    return Files(tuple(map(os.fsdecode, patterns)), format, parsed, storage_options and dict(storage_options))
