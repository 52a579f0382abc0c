"""Things of known lengths, laid end to end."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from snapshot._table.records import InputPart


class Spans:
    def __init__(self, lengths: Any) -> None:
        self._starts = np.zeros(len(lengths) + 1, np.int64)
        self._starts[1:] = np.cumsum(lengths)
        self.total = int(self._starts[-1])

    def start(self, index: int) -> int:
        return self._starts.item(index)

    def length(self, index: int) -> int:
        return self.start(index + 1) - self.start(index)

    def find(self, position: int) -> tuple[int, int]:
        """The span that holds a position below `total`, and how far into it that is."""
        index = int(self._starts.searchsorted(position, "right")) - 1
        return index, position - self.start(index)

    def overlaps(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Each span that [start, stop) meets, with the range that it covers inside that span."""
        stop = min(stop, self.total)
        index, offset = self.find(start)
        while start < stop:
            if (end := min(stop, self.start(index + 1))) > start:
                yield index, offset, offset + end - start
            start, index, offset = end, index + 1, 0


def with_unique_names(parts: Iterable[InputPart]) -> list[InputPart]:
    """Two patterns may match files of one name. The later ones get a number."""
    uses: dict[str, int] = {}
    unique = []
    for part in parts:
        name = part.name
        while name in uses:
            uses[part.name] += 1
            name = f"{part.name} ({uses[part.name]})"
        uses[name] = 1
        unique.append(part if name == part.name else InputPart(name, part.units, part.stamp))
    return unique
