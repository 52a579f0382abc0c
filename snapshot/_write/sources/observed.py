"""A source whose own code is observed while it makes items."""

import contextlib
from collections.abc import Iterator

from snapshot._write.observing.observer import ObservedIterator, Observer
from snapshot._write.sources.forwarding import Forwarding
from snapshot._write.sources.source import Items, Piece, Source


def observed(source: Source, observer: Observer) -> Source:
    return _ObservedSource(source, observer).as_source() if source.runs_code else source


class _ObservedSource(Forwarding):
    """It is made last, from the source that workers read."""

    def __init__(self, source: Source, observer: Observer) -> None:
        super().__init__(source)
        self._observer = observer

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        with contextlib.closing(self._source.read(start, stop)) as pieces:  # type: ignore[type-var]
            for piece in self._observer.iterate(pieces):
                yield Items(ObservedIterator(piece.values, self._observer)) if isinstance(piece, Items) else piece
