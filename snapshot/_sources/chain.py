"""Several sources as one, for inputs that mix snapshots and files."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from snapshot._protocol.records import Part
from snapshot._sources.formats.reader import count_items
from snapshot._sources.source import Piece, Source
from snapshot._sources.spans import Spans, with_unique_names


class ChainSource(Source):
    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._spans = Spans([source.units for source in sources])
        self.units = self._spans.total
        self.first_split = min(source.first_split for source in sources)
        self.units_are_items = all(source.units_are_items for source in sources)
        self.movable = all(source.movable for source in sources)
        self.lenient = any(source.lenient for source in sources)

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        for index, low, high in self._spans.overlaps(start, stop):
            yield from self._sources[index].read(low, high)

    def parts(self) -> list[Part]:
        return with_unique_names(part for source in self._sources for part in source.parts())

    def boundary(self, unit: int) -> int:
        for index, offset, _ in self._spans.overlaps(unit, unit + 1):
            return unit - offset + self._sources[index].boundary(offset)
        return self.units

    def batch_boundary(self, unit: int, batch_size: int) -> int:
        for index, offset, _ in self._spans.overlaps(unit, unit + 1):
            return unit - offset + self._sources[index].batch_boundary(offset, batch_size)
        return self.units

    def locate(self, start: int, item: int) -> str:
        for index, low, high in self._spans.overlaps(start, self.units):
            source = self._sources[index]
            count = high - low if source.units_are_items else count_items(source.read(low, high), item + 1)
            if item < count:
                where = source.locate(low, item)
                return f"{where} of input {index + 1}" if source.units_are_items else where
            item -= count
        return super().locate(start, item)

    def settings(self) -> dict[str, Any]:
        return {key: value for source in self._sources for key, value in source.settings().items()}

    def metadata(self) -> dict[str, Any]:
        return {key: value for source in self._sources for key, value in source.metadata().items()}

    def empty_schema(self) -> pa.Schema | None:
        return self._sources[0].empty_schema()
