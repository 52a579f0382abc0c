"""A source whose labels take the numbers that their classes have elsewhere."""

from collections.abc import Iterator

import pyarrow as pa

from snapshot._format.classes import Classes, Renumbering, classes_in
from snapshot._format.rules import Rules
from snapshot._write.sources.forwarding import Forwarding
from snapshot._write.sources.source import Items, Piece, Source


def renumbered(source: Source, classes: Classes) -> Source:
    """`classes` include the source's own."""
    renumbering = Renumbering(classes_in(source.metadata()), classes)
    return _RenumberedSource(source, renumbering).as_source() if renumbering else source


class _RenumberedSource(Forwarding):
    def __init__(self, source: Source, renumbering: Renumbering) -> None:
        super().__init__(source)
        self._renumbering = renumbering

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        for piece in self._source.read(start, stop):
            if isinstance(piece, pa.RecordBatch):
                yield self._renumbering.batch(piece)
            else:
                yield Items(map(self._renumbering.row, piece.values)) if isinstance(piece, Items) else piece

    def for_map(self) -> "_RenumberedSource":
        return _RenumberedSource(self._source.for_map(), self._renumbering)

    def for_item_map(self) -> "_RenumberedSource":
        return _RenumberedSource(self._source.for_item_map(), self._renumbering)

    def with_rules(self, rules: Rules) -> "_RenumberedSource":
        return _RenumberedSource(self._source.with_rules(rules), self._renumbering)
