"""Several sources as one, for inputs that mix snapshots and files."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from snapshot._format.classes import CLASSES, Classes, classes_in, merged, with_classes
from snapshot._table.records import InputPart
from snapshot._write.sources.renumbered import renumbered
from snapshot._write.sources.source import At, Piece, Source
from snapshot._write.sources.spans import Spans, with_unique_names


class ChainSource(Source):
    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._classes: Classes = merged(classes_in(source.metadata()) for source in sources)
        self._relabelled = [renumbered(source, self._classes) for source in sources]
        self._spans = Spans([source.units for source in sources])
        self.units = self._spans.total
        self.first_split = min(source.first_split for source in sources)
        self.units_are_items = all(source.units_are_items for source in sources)
        self.movable = all(source.movable for source in sources)
        self.has_only_sizes = any(source.has_only_sizes for source in sources)
        self.lenient = any(source.lenient for source in sources)

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        for index, low, high in self._spans.overlaps(start, stop):
            first = self._spans.start(index)
            if not low:
                yield At(first)
            for piece in self._relabelled[index].read(low, high):
                yield At(first + piece.unit) if isinstance(piece, At) else piece

    def for_map(self) -> "ChainSource":
        return ChainSource([source.for_map() for source in self._sources])

    def parts(self) -> list[InputPart]:
        return with_unique_names(part for source in self._sources for part in source.parts())

    def interpretation(self) -> dict[str, Any]:
        found = {key: value for source in self._sources for key, value in source.interpretation().items()}
        return found if self._relabelled == list(self._sources) else found | {CLASSES: self._classes}

    def boundary(self, unit: int) -> int:
        for index, offset, _ in self._spans.overlaps(unit, unit + 1):
            return unit - offset + self._sources[index].boundary(offset)
        return self.units

    def batch_boundary(self, unit: int, batch_size: int) -> int:
        for index, offset, _ in self._spans.overlaps(unit, unit + 1):
            return unit - offset + self._sources[index].batch_boundary(offset, batch_size)
        return self.units

    def locate(self, start: int, item: int) -> str:
        """`read` says when it enters a source, so a position never counts items past the end of one."""
        index, offset = self._spans.find(min(start, self.units - 1))
        source = self._sources[index]
        where = source.locate(offset, item)
        return f"{where} of input {index + 1}" if source.units_are_items else where

    def settings(self) -> dict[str, Any]:
        return {key: value for source in self._sources for key, value in source.settings().items()}

    def metadata(self) -> dict[str, Any]:
        found = {key: value for source in self._sources for key, value in source.metadata().items()}
        return with_classes(found, self._classes)

    def empty_schema(self) -> pa.Schema | None:
        return self._sources[0].empty_schema()
