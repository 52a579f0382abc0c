"""Where a version's chunks are among those that the log lists. A rewrite numbers all anew, but lists only its own."""

import bisect
from typing import Any, NamedTuple

import numpy as np

from snapshot._table.records import Splice

Places = np.ndarray[Any, Any]


class _Placed(NamedTuple):
    splice: Splice
    listed_at: int  # the place of its record's first chunk
    chunks: int  # that its version has


class Splices:
    """It only grows, and other threads may read it meanwhile."""

    def __init__(self, first_chunk: int) -> None:
        # From each of these chunk numbers on, the number of a listed chunk is so much more than its place.
        self._shifts = [(first_chunk, first_chunk)]
        self._placed: dict[int, _Placed] = {}
        self._reach = first_chunk
        self._last: tuple[int, Places] | None = None

    @property
    def unlisted(self) -> int:
        return self._shifts[-1][1]

    def add(self, splice: Splice, listed: int) -> None:
        """Raises `ValueError` unless it fits the `listed` chunks."""
        before, listed_at = splice.first_chunk - splice.of, splice.first_chunk - self.unlisted
        edges = [0, *(edge for start, stop, _ in splice.cuts for edge in (start, stop)), before]
        kept, added = sum(edges[1::2]) - sum(edges[::2]), sum(count for *_, count in splice.cuts)
        follows = splice.first_chunk >= self._reach and (splice.of == self._shifts[-1][0] or splice.of >= self._reach)
        if not follows or kept <= 0 or edges != sorted(edges) or listed_at + added > listed:
            raise ValueError("a rewrite replaces chunks that its version does not have")
        self._placed[splice.first_chunk] = _Placed(splice, listed_at, kept + added)
        self._shifts.append((splice.first_chunk, self.unlisted + kept))
        self._reach = splice.first_chunk + kept + added

    def began(self, first_chunk: int) -> tuple[Splice, int] | None:
        """The splice that a version begins with, and how many chunks that gave."""
        placed = self._placed.get(first_chunk)
        return (placed.splice, placed.chunks) if placed else None

    def places(self, first_chunk: int, stop: int) -> slice | Places:
        if first_chunk in self._placed:
            return self._with_appended(self._spliced(first_chunk), first_chunk, stop)
        shift = self._shift_at(first_chunk)
        return slice(first_chunk - shift, stop - shift)

    def _shift_at(self, first_chunk: int) -> int:
        return self._shifts[max(bisect.bisect_right(self._shifts, first_chunk, key=lambda each: each[0]) - 1, 0)][1]

    def _with_appended(self, places: Places, first_chunk: int, stop: int) -> Places:
        appended = np.arange(first_chunk + len(places), stop) - self._shift_at(first_chunk)
        return np.concatenate([places[: max(stop - first_chunk, 0)], appended])

    def _spliced(self, first_chunk: int) -> Places:
        chain, at, last = [], first_chunk, self._last
        while at in self._placed and not (last and last[0] == at):
            chain.append(self._placed[at])
            at = chain[-1].splice.of
        places = last[1] if last and last[0] == at else np.empty(0, np.int64)
        for splice, listed_at, _ in reversed(chain):
            old, pieces, done, new = self._with_appended(places, splice.of, splice.first_chunk), [], 0, listed_at
            for start, stop, count in splice.cuts:
                pieces += [old[done:start], np.arange(new, new + count)]
                done, new = stop, new + count
            places = np.concatenate([*pieces, old[done:]])
        self._last = first_chunk, places
        return places
