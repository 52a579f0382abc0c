"""Formats in which each item's header gives its length, so that only a walk from the start finds the items."""

import array
import bisect
import contextlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from snapshot._write.sources.formats.reader import Reader
from snapshot._write.sources.input_file import InputFile
from snapshot.errors import InputError


class IndexedReader(Reader):
    @abstractmethod
    def walk(self, file: InputFile) -> Iterator[int]:
        """The byte at which each item starts, found from the headers alone."""

    def can_split(self, file: InputFile) -> bool:
        return file.is_local and file.is_seekable  # over a network, the walk would cost as much as the read

    def boundary(self, file: InputFile, offset: int) -> int:
        starts = self._starts(file)
        index = bisect.bisect_left(starts, offset)
        return starts[index] if index < len(starts) else file.units

    def counts(self, file: InputFile, start: int, stop: int) -> Iterable[int]:
        if not self.can_split(file):
            return super().counts(file, start, stop)
        return [bisect.bisect_left(self._starts(file), stop) - bisect.bisect_left(self._starts(file), start)]

    def item_bytes(self, file: InputFile, start: int, stop: int) -> tuple[int, float] | None:
        """Where the first item of a range starts, and the first item after it; None if the range has no item."""
        first = self.boundary(file, start) if start else 0
        end = self.boundary(file, stop) if stop < file.units else file.units
        return (first, end if end < file.units else float("inf")) if first < end else None

    def _starts(self, file: InputFile) -> Sequence[int]:
        def find() -> Sequence[int]:
            starts = array.array("q")
            with contextlib.suppress(InputError):  # whoever reads the last item found will report the damage
                for start in self.walk(file):
                    starts.append(start)
            return starts

        return file.remember("starts", find)
