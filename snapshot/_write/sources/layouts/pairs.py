"""Files with one stem, such as `7.wav` and `7.txt`, which make one row."""

import collections
import unicodedata
from collections.abc import Callable, Sequence

from snapshot._write.sources.formats import medium_of
from snapshot._write.sources.formats.paired import Pair
from snapshot._write.sources.input_options import spelled
from snapshot._write.sources.layouts.selection import FileSelection, shown
from snapshot._write.sources.listing import ListedFile
from snapshot.errors import InputError


def pair_files(selections: Sequence[FileSelection], allow_missing: bool) -> None:
    """One file of each row stays in its selection, and stands for the others."""
    entries = list(dict.fromkeys(entry for selection in selections for entry in selection.entries()))
    pairs = _by_stem(entries, lambda entry: entry.root.path + entry.name)
    if len(pairs) == len(entries):  # as in `images/` and `labels/`, given as two patterns
        pairs = _by_stem(entries, lambda entry: entry.name)
    if not allow_missing:
        _check_are_whole(pairs)
    by_lead = {next(iter(pair.values())): pair for pair in pairs}
    for selection in selections:
        leads = [entry for entry in selection.entries() if entry in by_lead]
        selection.matches = list(leads)
        selection.indexes |= {lead: by_lead[lead] for lead in leads}
        selection.formats |= {lead.name: "bytes" for lead in leads}


def _by_stem(entries: list[ListedFile], path_of: Callable[[ListedFile], str]) -> list[Pair]:
    """A stem ends at the last dot, or further up where that leaves a file alone, as for `7.seg.png` beside `7.jpg`."""
    paths = {entry: unicodedata.normalize("NFC", path_of(entry)) for entry in entries}
    counts = collections.Counter(map(_stem, paths.values()))
    pairs: dict[str, Pair] = {}
    for entry in sorted(entries, key=lambda entry: (not medium_of(entry.name), len(paths[entry]))):
        stem = shorter = _stem(paths[entry])
        while counts[stem] == 1 and shorter != (shorter := _stem(shorter)):
            stem = shorter if shorter in counts else stem
        suffix = paths[entry][len(stem) + 1 :].lower()
        if not suffix:
            raise InputError(f"{shown(entry)} has no suffix to name its column. Pick the files to pair with a glob.")
        if (other := pairs.setdefault(stem, {}).setdefault(suffix, entry)) != entry:
            raise InputError(f"{shown(other)} and {shown(entry)} would both be the {suffix!r} of one row. Rename one.")
    return list(pairs.values())


def _stem(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + (name.rpartition(".")[0] or name)


def _check_are_whole(pairs: list[Pair]) -> None:
    """A `.png` does as well as a `.jpg`."""

    def part(suffix: str) -> tuple[str, str]:
        rest, _, last = suffix.rpartition(".")
        return rest, medium_of(f"x.{last}") or last

    counts = collections.Counter(each for pair in pairs for each in set(map(part, pair)))
    examples = {part(suffix): (suffix, entry) for pair in reversed(pairs) for suffix, entry in pair.items()}
    advice = f"pick the files to read with a glob, or set {spelled('allow_missing', True)} to have None in its place."
    if len(counts) == 1 and len(pairs[0]) == 1:
        raise InputError(f"{shown(next(iter(pairs[0].values())))} has no partner: no other file has its stem.")
    # The files with the fewest partners come first, as one stray file makes every other row look short.
    for pair in sorted(pairs, key=lambda pair: sum(counts[each] for each in set(map(part, pair)))):
        if lacking := counts.keys() - set(map(part, pair)):
            suffix, example = examples[max(sorted(lacking), key=counts.__getitem__)]
            alone = shown(next(iter(pair.values())))
            raise InputError(f"{alone} has no .{suffix} partner such as {shown(example)}. Add it, {advice}")
