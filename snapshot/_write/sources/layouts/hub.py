"""Hugging Face's folders: a dataset of the Hub with its card, and what `save_to_disk` writes."""

import posixpath
import re

import msgspec
from fsspec.utils import glob_translate

from snapshot._write.sources.formats import format_by_name
from snapshot._write.sources.layouts.selection import Selection, read_index, refuse_missing, shown
from snapshot._write.sources.listing import Entry, Match, folder_of
from snapshot.errors import InputError

_CARD = "README.md"
_DOCUMENTS = [
    f"{stem}{suffix}" for stem in ("README", "readme", "LICENSE", "LICENCE", "NOTICE") for suffix in ("", ".md", ".txt")
] + ["CITATION.cff", "dataset_info.json", "dataset_infos.json"]
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)


class _DataFile(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    files: list[_DataFile] = msgspec.field(name="_data_files")


class _DatasetDict(msgspec.Struct):
    splits: list[str]


class _SplitFiles(msgspec.Struct):
    split: str
    path: str | list[str]


class _Config(msgspec.Struct):
    config_name: str | int | float = "default"
    default: bool = False
    data_dir: str = ""
    data_files: str | list[str | _SplitFiles] = "**"


class _Card(msgspec.Struct):
    configs: list[_Config | str] | None = None  # old cards list only names


def read_saved_to_disk(selection: Selection) -> None:
    """`state.json` lists a dataset's files. Other Arrow files beside it are the caches of maps."""
    if not (states := selection.named("state.json")):
        return
    by_name = {entry.name: entry for entry in selection.entries()}
    with_arrow = {folder_of(name) for name in by_name if name.endswith(".arrow")}
    files_in: dict[str, list[Match]] = {}
    for state in states if with_arrow else ():
        folder = folder_of(state.name)
        if folder in with_arrow or f"{folder}dataset_info.json" in by_name:
            names = [file.filename for file in read_index(state, _State, "the state of a saved dataset").files]
            if missing := next((name for name in names if folder + name not in by_name), None):
                raise refuse_missing(state, missing)
            files_in[folder] = [by_name[folder + name] for name in names]
    if not files_in:
        return
    dicts = selection.named("dataset_dict.json")
    for index in dicts:
        selection.splits = selection.splits or {}
        for split in read_index(index, _DatasetDict, "the splits of a saved dataset").splits:
            if (files := files_in.get(f"{folder_of(index.name)}{split}/")) is None:
                raise refuse_missing(index, f"the split {split!r}")
            selection.splits.setdefault(split, []).extend(files)
    selection.remove(dicts + [entry for entry in by_name.values() if folder_of(entry.name) in files_in])
    selection.matches += [file for files in files_in.values() for file in files]
    selection.is_dataset = selection.is_ordered = True


def leave_out_documents(selection: Selection, format: str | None) -> Entry | None:
    """Gives the card, if there is one. A document that could be data stays, unless a README.md says what this is."""
    documents = selection.named(*_DOCUMENTS)
    data = next((match for match in selection.matches if match not in documents), None)
    if not documents or data is None:
        return None
    cards = selection.named(_CARD)
    if not cards:
        kinds = {kind.replace("jsonl", "json") for kind in (format_by_name(data.name), format) if kind} or {"json"}
        documents = [entry for entry in documents if format_by_name(entry.name) not in kinds]
    selection.remove(documents)
    selection.is_dataset |= bool(cards)
    return next((card for card in cards if card.name == _CARD), None)


def follow_card(selection: Selection, card: Entry) -> None:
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


def _configs(card: Entry) -> list[_Config]:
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
