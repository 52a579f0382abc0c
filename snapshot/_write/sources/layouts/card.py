"""The `configs` at the top of a Hugging Face dataset's README.md: its files, their splits, and how to read them."""

import contextlib
import dataclasses
import posixpath
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from fsspec.utils import glob_translate

from snapshot._write.sources.input_file import Root
from snapshot._write.sources.input_options import OPTIONS_OF_FORMAT, InputOptions
from snapshot._write.sources.layouts.selection import FileSelection, shown
from snapshot._write.sources.listing import ListedFile, Lister, Match, folder_of
from snapshot.errors import InputError, InvalidArgumentError, StorageError

CARD = "README.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)
_FOLDERS_SEARCHED = 3  # for a card: the pattern's own, and those above it
_QUOTE_NONE = 3


class _SplitFiles(msgspec.Struct):
    split: str
    path: str | list[str]


class _Config(msgspec.Struct):
    config_name: str | int | float = "default"
    default: bool = False
    data_dir: str = ""
    data_files: str | list[str | _SplitFiles] = "**"
    field: str | None = None
    # The rest are pandas's.
    sep: str | None = None
    delimiter: str | None = None
    names: list[str | int] | None = None
    column_names: list[str | int] | None = None
    header: int | str | None = "infer"
    skiprows: int | None = None
    quotechar: str | None = None
    quoting: int | None = None
    escapechar: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None

    def options(self, format: str) -> dict[str, Any]:
        """Those for one format, as `files` takes them."""
        names, header_line = self.column_names or self.names, self.header if isinstance(self.header, int) else None
        found = {
            "delimiter": self.delimiter or self.sep,
            "names": names and list(map(str, names)),
            "header": True if header_line is not None else False if self.header is None else None,
            "skip_rows": (self.skiprows or 0) + (header_line or 0) or None,
            "quote": "" if self.quoting == _QUOTE_NONE else self.quotechar,
            "escape": self.escapechar,
            "decimal": self.decimal,
            "thousands": self.thousands,
            "encoding": self.encoding,
            "field": self.field,
        }
        return {name: value for name, value in found.items() if value is not None and name in OPTIONS_OF_FORMAT[format]}


class _Card(msgspec.Struct):
    configs: list[_Config | str] | None = None  # old cards list only names


def follow_card(selection: FileSelection, card: ListedFile) -> None:
    """Keep the files of the card's default configuration, in the splits that it gives them."""
    found = [(config, splits) for config in _configs(card) if (splits := _files_of(config, selection.matches))]
    defaults = [(config, splits) for config, splits in found if config.default or config.config_name == "default"]
    if len(found) > 1 and not defaults:
        names = ", ".join(str(config.config_name) for config, _ in found[:8])
        example = next(iter(found[0][1].values()))[0]
        raise InputError(
            f"{shown(card)} describes {len(found)} datasets ({names}), and no default. Give the folder or the files of "
            f"one, such as {example.root.shown + (folder_of(example.name) or example.name)}"
        )
    if found:
        _, splits = max(defaults or found, key=lambda pair: pair[0].default)
        selection.matches = list({match.name: match for files in splits.values() for match in files}.values())
        selection.splits = None if "" in splits else splits


def with_card_options(options: InputOptions, tables: Sequence[tuple[Lister, ListedFile]], format: str) -> InputOptions:
    """Those that a card gives files of one format, where the caller has not. They hold for files below it too."""
    by_root = {entry.root: (lister, entry) for lister, entry in tables}
    found = [(*_options_from_card(lister, entry, format), entry) for lister, entry in by_root.values()]
    card, first, example = next((each for each in found if each[1]), found[0])
    if other := next((entry for _, own, entry in found if own | options.given() != first | options.given()), None):
        raise InputError(
            f"{shown(example)} has other options in its README.md than {shown(other)} does. Save them one at a time, "
            "the second with mode='append' (--append)."
        )
    try:
        return InputOptions.parse(first | options.given()) if card else options
    except InvalidArgumentError as error:
        raise InputError(f"Cannot use the options at the top of {card}: {error}") from None


def _options_from_card(lister: Lister, entry: ListedFile, format: str) -> tuple[str | None, dict[str, Any]]:
    root = entry.root
    for _ in range(0 if root.remote and root.remote.is_http else _FOLDERS_SEARCHED):
        # A card that cannot be read is reported where it decides the files.
        with contextlib.suppress(StorageError, InputError):
            if card := lister.entry(root, CARD):
                below = entry._replace(name=(entry.root.path + entry.name).removeprefix(root.path))
                if configs := [config for config in _configs(card) if _files_of(config, [below])]:
                    config = max(configs, key=lambda c: (c.default, c.config_name == "default"))
                    return shown(card), config.options(format)
        if (root := _above(root)).path in ("", "/"):
            break
    return None, {}


def _above(root: Root) -> Root:
    return dataclasses.replace(root, path=folder_of(root.path[:-1]), shown=f"{root.shown}../")


def _configs(card: ListedFile) -> list[_Config]:
    import yaml

    with card.file().open() as content:
        front = _FRONT_MATTER.match(content.read().decode("utf-8-sig", "replace"))
    if not front or "configs" not in front[1]:
        return []
    try:
        configs = msgspec.convert(yaml.safe_load(front[1]), _Card).configs
    except (yaml.YAMLError, msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read the configs at the top of {shown(card)}: {' '.join(str(error).split())}. Mend them, or pick "
            "the data files with a glob."
        ) from None
    return [config for config in configs or () if isinstance(config, _Config)]


def _files_of(config: _Config, matches: list[Match]) -> dict[str, list[Match]]:
    """By split. The files are under "" where their names have to tell."""
    splits: dict[str, list[Match]] = {}
    for item in [config.data_files] if isinstance(config.data_files, str) else config.data_files:
        split, paths = ("", item) if isinstance(item, str) else (item.split, item.path)
        for path in [paths] if isinstance(paths, str) else paths:
            # Cards have "**.csv" too, which is not a glob for fsspec.
            glob = re.sub(r"\*\*+(?=[^/*])|(?<=[^/*])\*\*+", "*", posixpath.normpath(f"./{config.data_dir}/{path}"))
            fits = re.compile(glob_translate(glob)).match
            if files := [match for match in matches if fits(match.name)]:
                splits[split] = list(dict.fromkeys(splits.get(split, []) + files))
    return splits
