"""The options of `files`. Each may come as text, which is all that a command line can give."""

import codecs
import dataclasses
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

from snapshot._arguments import byte_count, one_of, whole_number
from snapshot.errors import InvalidArgumentError

FLAGGED = (
    "split",
    "sort",
    "path_column",
    "labels",
    "classes",
    "seed",
    "pair",
    "decode",
    "file_column",
    "allow_missing",
    "delimiter",
    "encoding",
    "decimal",
    "skip_rows",
    "escape",
)
_OWN_FLAGS = {"format": "input-format", "metadata": "metadata-file"} | {
    name: name.replace("_", "-") for name in FLAGGED
}
_ANY_FORMAT = ("split", "sort", "seed", "path_column", "partitions", "allow_missing", "underscored")
_TEXT = frozenset({"encoding", "max_line_bytes"})
_DIALECT = {"delimiter", "quote", "escape", "decimal", "thousands"}
_TABLE = _TEXT | _DIALECT | {"skip_rows", "skip_footer", "header", "names", "text_columns"}
OPTIONS_OF_FORMAT: dict[str, frozenset[str]] = {
    "jsonl": _TEXT,
    "json": _TEXT | {"field", "orient"},
    "csv": _TABLE,
    "tsv": _TABLE,
    "text": _TEXT,
    "parquet": frozenset({"int96_unit"}),
    "arrow": frozenset(),
    "npy": frozenset(),
    "webdataset": frozenset({"members", "decode"}),
    "tfrecord": frozenset(),
    "mds": frozenset(),
    "megatron": frozenset(),
    "bytes": frozenset({"labels", "classes", "pair", "decode", "metadata", "file_column"}),
}
_FORMAT_ALIASES = {"ndjson": "jsonl", "txt": "text", "tar": "webdataset", "feather": "arrow", "numpy": "npy"}


@dataclasses.dataclass(frozen=True)
class InputOptions:
    """None leaves a choice to the file's content."""

    encoding: str | None = None
    max_line_bytes: int = 128 << 20
    delimiter: str | None = None
    quote: str | None = None  # empty where nothing is quoted
    escape: str | None = None  # None where a quote is doubled
    decimal: str | None = None
    thousands: str | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    header: bool | None = None
    names: tuple[str, ...] | None = None
    text_columns: tuple[str, ...] = ()
    field: str | None = None
    orient: str | None = None
    labels: str | None = None
    classes: tuple[str, ...] | None = None
    int96_unit: str = "ns"
    members: str | None = None
    split: str | None = None
    sort: str | None = None
    path_column: str | None = None
    partitions: bool | None = None
    seed: int = 0
    allow_missing: bool = False
    underscored: str | None = None
    pair: bool = False
    decode: bool = False
    metadata: str | None = None
    file_column: str | None = None

    @property
    def has_labels(self) -> bool:
        return bool(self.labels or self.classes)

    @property
    def quote_mark(self) -> str:
        return '"' if self.quote is None else self.quote

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "InputOptions":
        for name in given:
            if name not in _PARSERS:
                raise InvalidArgumentError(f"There is no input option {name!r}. The options are {', '.join(_PARSERS)}.")
        options = InputOptions(**{k: _PARSERS[k](_both_names(k), v) for k, v in given.items() if v is not None})
        if options.thousands == (options.decimal or ".") and options.decimal:
            raise InvalidArgumentError(f"{_both_names('decimal')} and {_both_names('thousands')} must differ.")
        if options.seed and options.sort != "random":
            raise InvalidArgumentError(f"{_both_names('seed')} goes with {spelled('sort', 'random')}.")
        for name, mark in (("quote", options.quote_mark), ("escape", options.escape)):
            if options.delimiter and options.delimiter == mark:
                raise InvalidArgumentError(f"{_both_names('delimiter')} and {_both_names(name)} must differ.")
        if options.escape == options.quote_mark:  # that is how pandas and Spark ask for doubled quotes
            return dataclasses.replace(options, escape=None)
        return options

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON values."""
        values = {field.name: (getattr(self, field.name), field.default) for field in dataclasses.fields(self)}
        return {k: list(v) if isinstance(v, tuple) else v for k, (v, default) in values.items() if v != default}

    def check_used_by(self, formats: Collection[str]) -> None:
        for name in self.given():
            if name not in _ANY_FORMAT and not any(name in OPTIONS_OF_FORMAT[format] for format in formats):
                users = " and ".join(format for format, names in OPTIONS_OF_FORMAT.items() if name in names)
                found = " and ".join(sorted(formats)) or "a snapshot"
                raise InvalidArgumentError(
                    f"{_both_names(name)} is for {users} input, but this input is {found}. "
                    f"Leave it out, or set {_both_names('format')}."
                )

    def check_need_no_paths(self) -> None:
        for name in self.given():
            if name in (*_ANY_FORMAT, "labels", "classes", "pair", "metadata", "file_column"):
                raise InvalidArgumentError(f"{_both_names(name)} goes by the paths of files, but this input is a pipe.")


def format_named(name: object) -> str:
    if isinstance(name, str):
        name = _FORMAT_ALIASES.get(name.lower(), name.lower())
    return one_of(_both_names("format"), name, OPTIONS_OF_FORMAT)


def spelled(name: str, value: object) -> str:
    """A setting for a message, as Python and as the command take it."""
    if value is True and name in _OWN_FLAGS:
        return f"{name}=True ({_flag(name)})"
    word = str(value).lower() if isinstance(value, bool) else str(value)
    word = word if word.replace("-", "").replace("_", "").isalnum() else "'\\'" if word == "\\" else repr(word)
    in_python = '"{}"'.format(value.replace("\\", "\\\\").replace('"', '\\"')) if isinstance(value, str) else value
    return f"{name}={in_python} ({_flag(name)}{' ' if name in _OWN_FLAGS else '='}{word})"


def _flag(name: str) -> str:
    return f"--{_OWN_FLAGS[name]}" if name in _OWN_FLAGS else f"--input-option {name}"


def _both_names(name: str) -> str:
    return f"{name} ({_flag(name)})"


def _encoding(name: str, value: object) -> str:
    try:
        "".encode(str(value))  # unlike a look-up, this refuses codecs that are not for text
    except LookupError:
        raise InvalidArgumentError(f'{name} must be an encoding such as "cp1252", not {value!r}.') from None
    if (codec := codecs.lookup(str(value)).name).startswith("utf-32"):  # its mark would be taken for UTF-16's
        raise InvalidArgumentError(f"{name} cannot be UTF-32. Convert the file first, with: iconv -f utf-32 -t utf-8")
    return codec


def _character(name: str, value: object) -> str:
    value = "\t" if value in ("tab", "\\t") else value
    if not isinstance(value, str) or len(value) != 1 or not value.isascii() or value in "\r\n\0":
        raise InvalidArgumentError(f'{name} must be one ASCII character or "tab", not {value!r}.')
    return value


def _count(name: str, value: object) -> int:
    return whole_number(name, int(value) if isinstance(value, str) and value.isdecimal() else value)


def _truth(name: str, value: object) -> bool:
    words = {"true": True, "yes": True, "false": False, "no": False}
    if str(value).lower() not in words:
        raise InvalidArgumentError(f"{name} must be true or false, not {value!r}.")
    return words[str(value).lower()]


def _names(name: str, value: object) -> tuple[str, ...]:
    names = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names or not all(isinstance(n, str) and n for n in names):
        raise InvalidArgumentError(f'{name} must be a list of column names, or text like "a,b", not {value!r}.')
    return tuple(names)


def _name(name: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidArgumentError(f"{name} must be a name, not {value!r}.")
    return value


def _path(name: str, value: object) -> str:
    return _name(name, os.fsdecode(value) if isinstance(value, os.PathLike) else value)


def _classes(name: str, value: object) -> tuple[str, ...]:
    """Folders named by numbers may be given as `range(10)`."""
    listed = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    names: list[Any] = (
        [str(n) if type(n) is int else n for n in listed] if isinstance(listed, list | tuple | range) else []
    )
    if not names or not all(isinstance(n, str) and n for n in names) or len(set(names)) < len(names):
        raise InvalidArgumentError(
            f'{name} must list each class once, as a list or text like "a,b", not {value!r:.200}.'
        )
    return tuple(names)


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "encoding": _encoding,
    "max_line_bytes": byte_count,
    "delimiter": _character,
    "quote": lambda name, value: "" if value in ("", "none") else _character(name, value),
    "escape": _character,
    "decimal": lambda name, value: one_of(name, value, (".", ",")),
    "thousands": lambda name, value: one_of(name, value, (",", ".", " ", "'")),
    "skip_rows": _count,
    "skip_footer": _count,
    "header": _truth,
    "names": _names,
    "text_columns": _names,
    "field": _name,
    "orient": lambda name, value: one_of(name, value, ("row", "columns", "index", "split", "table")),
    "labels": lambda name, value: one_of(name, value, ("folder", "top")),
    "classes": _classes,
    "int96_unit": lambda name, value: one_of(name, value, ("ns", "us")),
    "members": lambda name, value: one_of(name, value, ("all", "webdataset")),
    "split": _name,
    "sort": lambda name, value: one_of(name, value, ("natural", "text", "random")),
    "path_column": _name,
    "partitions": _truth,
    "seed": _count,
    "allow_missing": _truth,
    "underscored": lambda name, value: one_of(name, value, ("read", "skip")),
    "pair": _truth,
    "decode": _truth,
    "metadata": _path,
    "file_column": _name,
}
