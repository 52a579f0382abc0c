"""A row for the files of one stem, with a column for each suffix, as in WebDataset."""

from collections.abc import Mapping
from typing import Any, Self

from snapshot._write.sources.formats.members import KEY, decoded
from snapshot._write.sources.formats.reader import Stamp
from snapshot._write.sources.formats.whole_files import WholeFileReader, content_of
from snapshot._write.sources.input_file import InputFile, naming_read_faults
from snapshot._write.sources.listing import ListedFile

Pair = dict[str, ListedFile]  # by suffix. The first stands for the row among the input's files.


class PairedReader(WholeFileReader):
    def with_indexes(self, indexes: Mapping[str, Pair]) -> Self:
        self._pairs = indexes
        self._suffixes = list(dict.fromkeys(suffix for pair in indexes.values() for suffix in pair))
        self.reads_other_files = True
        self.lenient |= self.options.decode
        return self

    def own_row(self, file: InputFile) -> dict[str, Any]:
        pair = self._pairs[file.identity]
        key = self.path_of(file).rsplit(".", next(iter(pair)).count(".") + 1)[0]
        row: dict[str, Any] = {KEY: key, **dict.fromkeys(self._suffixes)}
        for suffix, entry in pair.items():
            with naming_read_faults(member := entry.file()):
                content = content_of(member)
            row[suffix] = decoded(suffix, content, member.shown) if self.options.decode else content
        return row

    def stamp_of_others(self, file: InputFile, stamp: Stamp) -> str:
        _, *others = self._pairs[file.identity].items()
        return "".join(f" {suffix}:{stamp(entry)}" for suffix, entry in others) + super().stamp_of_others(file, stamp)
