"""A source whose own code is observed while it makes items."""

import contextlib
from collections.abc import Iterator
from typing import Any, cast

from snapshot._write.observing.observer import Observer
from snapshot._write.sources.source import Items, Piece, Source


def observed(source: Source, observer: Observer) -> Source:
    return cast(Source, _ObservedSource(source, observer)) if source.runs_code else source


class _ObservedSource:
    """It is made last, from the source that workers read, and forwards whatever else it is asked."""

    def __init__(self, source: Source, observer: Observer) -> None:
        self._source, self._observer = source, observer

    def __reduce__(self) -> tuple[Any, ...]:
        return _ObservedSource, (self._source, self._observer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        with contextlib.closing(self._source.read(start, stop)) as pieces:  # type: ignore[type-var]
            for piece in self._observer.iterate(pieces):
                yield Items(self._observer.iterate(piece.values)) if isinstance(piece, Items) else piece
