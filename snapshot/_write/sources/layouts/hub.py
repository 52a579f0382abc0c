"""Hugging Face's folders: the documents beside a dataset of the Hub, and what `save_to_disk` writes."""

import msgspec

from snapshot._write.sources.formats import format_by_name
from snapshot._write.sources.layouts.card import CARD
from snapshot._write.sources.layouts.selection import FileSelection, read_index, refuse_missing
from snapshot._write.sources.listing import ListedFile, Match, folder_of

_DOCUMENTS = [
    f"{stem}{suffix}" for stem in ("README", "readme", "LICENSE", "LICENCE", "NOTICE") for suffix in ("", ".md", ".txt")
] + ["CITATION.cff", "dataset_info.json", "dataset_infos.json"]


class _DataFile(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    files: list[_DataFile] = msgspec.field(name="_data_files")


class _DatasetDict(msgspec.Struct):
    splits: list[str]


def read_saved_to_disk(selection: FileSelection) -> None:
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
    selection.is_ordered = True


def leave_out_documents(selection: FileSelection, format: str | None) -> ListedFile | None:
    """Gives the card, if there is one. A document that could be data stays, unless a README.md says what this is."""
    documents = selection.named(*_DOCUMENTS)
    data = next((match for match in selection.matches if match not in documents), None)
    if not documents or data is None:
        return None
    cards = selection.named(CARD)
    if not cards:
        kinds = {kind.replace("jsonl", "json") for kind in (format_by_name(data.name), format) if kind} or {"json"}
        documents = [entry for entry in documents if format_by_name(entry.name) not in kinds]
    selection.remove(documents)
    return next((card for card in cards if card.name == CARD), None)
