"""Which row of a reader's own versions is at each of its group's positions.

The positions are in legs, one for each time that the group went on to later versions. No position ever changes its
row, so readers of all those versions can work side by side.
"""

import bisect
import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import zstandard

from snapshot._migrations.groups import is_old_name_of
from snapshot._read.feed import rows_at_versions
from snapshot._read.fetch.positions import PositionReader
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.sorting import grouped
from snapshot._read.plan.state import Shuffle
from snapshot._read.rows.rows import Rows, views_in
from snapshot._read.rows.split import has_other_parts_than_released
from snapshot._read.rows.stored import ALL_ROWS
from snapshot._read.rows.views.filtered import Filtered
from snapshot._read.rows.views.lineage import Joined
from snapshot._read.rows.views.row_ids import identities
from snapshot._read.rows.views.stacked import StackedFilters
from snapshot._read.rows.views.unique import Unique
from snapshot._read.rows.views.unseen import Unseen
from snapshot._storage.store import Store
from snapshot._table.catalog import Catalog
from snapshot._table.group import Leg, LegIds, legs_log, read_legs
from snapshot._table.log import create_record
from snapshot._table.manifest import Manifest
from snapshot._table.records import read_record
from snapshot._table.row_ids import ABSENT
from snapshot._table.version import Version
from snapshot.errors import FailedPreconditionError, NotFoundError, StateMismatchError

_ROWS_AT_ONCE = 1 << 20


class Course:
    """Picklable. `legs` ends with that of the reader's own versions."""

    def __init__(self, rows: Rows, store: Store, folder: str) -> None:
        self.rows, self.store, self.folder = rows, store, folder
        self.legs: list[Leg] = []
        self.order: dict[str, Any] = {}  # of `GroupState`
        self._catalogs: dict[str, Catalog] = {}
        self._views: dict[tuple[str, ...], Rows] = {}
        self._bits: dict[int, list[Numbers]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_catalogs": {}, "_views": {}, "_bits": {}}

    @functools.cached_property
    def is_whole(self) -> bool:
        """Whether the view has just the rows of one snapshot."""
        return self.rows.describe(0) == ALL_ROWS

    def catalog_of(self, version: Version) -> Catalog:
        """With all of its snapshot's versions."""
        if version.id not in self._catalogs:
            self._catalogs[version.id] = Catalog(Manifest.reopen(version.store, version.id))
        return self._catalogs[version.id]

    def view_at(self, lineages: list[str]) -> Rows:
        if lineages == lineages_of(self.rows):
            return self.rows
        if (key := tuple(lineages)) not in self._views:
            # Its columns make no difference to which rows it has, and some may have come later.
            view = list(views_in(self.rows))[-1] if self.is_whole else self.rows
            versions = list(map(self._version_at, view.versions(), lineages))
            self._views[key] = rows_at_versions(view, versions)
        return self._views[key]

    def _version_at(self, own: Version, lineage: str) -> Version:
        if lineage == own.head.save.lineage and own.head.state == "finished":
            return own
        catalog = self.catalog_of(own)
        head = catalog.heads.get(lineage)
        if head is None or catalog.numbering_of(head) != own.numbering:
            raise StateMismatchError(
                f"The readers at {self.store.show(self.folder)} use another snapshot than the one at {own.store.url} "
                "(a snapshot that is saved again is another one). Use the same view, or another name."
            )
        return Version(catalog, head, lineage == catalog.manifest.head.save.lineage, own.timeout)

    def rows_of_leg(self, number: int) -> Rows:
        number %= len(self.legs)
        view = self.view_at(self.legs[number].lineages)
        earlier = [[leg.lineages, leg.rows] for leg in self.legs[:number]]
        return Unseen(view, functools.partial(self._was_before, number), earlier) if number else view

    def _was_before(self, number: int, source: int, ids: Numbers) -> Numbers:
        previous = self.view_at(self.legs[number - 1].lineages)
        previous.versions()[source].wait_for(math.inf)
        was_given: Numbers = ids < previous.versions()[source].row_ids.next_id
        if self.is_whole:
            return was_given
        left = np.flatnonzero(was_given)
        for earlier in reversed(range(number)):
            if len(left):
                left = left[~self._has(earlier, source, ids[left])]
        was_given[left] = False
        return was_given

    def _has(self, number: int, source: int, ids: Numbers) -> Numbers:
        if number not in self._bits:
            stored = read_record(self.store, self._ids_name(number), LegIds) or LegIds([])
            self._bits[number] = [np.frombuffer(zstandard.decompress(b), np.uint8) for b in stored.bits]
        if bits := self._bits[number]:
            has: Numbers = bits[source].take(ids >> 3, mode="clip") >> (ids & 7) & 1 == 1
            return has
        with self.needing(self.legs[number]):
            return _numbers_in(self.view_at(self.legs[number].lineages), source, ids) > ABSENT

    def store_ids(self) -> None:
        """Of its own leg, whose rows are all known. Later readers can then do without its chunks."""
        if not any(isinstance(view, Filtered | StackedFilters | Unique | Joined) for view in views_in(self.rows)):
            return
        # Each ends with a byte of zeros, which stands for all later ids.
        bits = [np.zeros(version.row_ids.next_id // 8 + 2, np.uint8) for version in self.rows.versions()]
        for start in range(0, count := self.rows.extent().rows, _ROWS_AT_ONCE):
            sources, ids, _ = identities(self.rows, np.arange(start, min(start + _ROWS_AT_ONCE, count)))
            for source, places, _ in grouped(sources):
                np.bitwise_or.at(bits[source], ids[places] >> 3, (1 << (ids[places] & 7)).astype(np.uint8))
        record = LegIds([zstandard.compress(each.tobytes()) for each in bits])
        create_record(self.store, self._ids_name(len(self.legs) - 1), record)

    def _ids_name(self, number: int) -> str:
        return f"{self.folder}/ids/{number}.json"

    @contextlib.contextmanager
    def needing(self, leg: Leg) -> Iterator[None]:
        """Around what may read the chunks of an earlier leg."""
        try:
            yield
        except NotFoundError as error:
            if leg.lineages == lineages_of(self.rows):
                raise
            raise FailedPreconditionError(
                f"The readers at {self.store.show(self.folder)} cannot tell which rows they have left, as that takes "
                f"version {', '.join(map(str, leg.versions))}. Start again under another name, and tag a version to "
                f"keep it while a group is unfinished. {error}"
            ) from error

    def was_named(self, name: object) -> bool:
        """Whether that is how an earlier release knew the rows of its first leg."""
        first = self.view_at(self.legs[0].lineages)
        return is_old_name_of(name, first.recipe()) and not has_other_parts_than_released(first)

    def later_lineages(self) -> list[list[str]]:
        """Those of all the group's legs by now, but the first."""
        return [leg.lineages for leg in read_legs(legs_log(self.store, self.folder))[1:]]


def lineages_of(rows: Rows) -> list[str]:
    return [version.head.save.lineage for version in rows.versions()]


def _numbers_in(rows: Rows, source: int, ids: Numbers) -> Numbers:
    numbers = rows.versions()[source].row_ids.numbers_of(ids)
    if len(there := np.flatnonzero(numbers != ABSENT)):
        numbers[there] = rows.from_stored(source, numbers[there])
    return numbers


class CourseReader(PositionReader):
    """It reads the reader's own versions. A position whose row they no longer have gives none."""

    def __init__(self, course: Course, shuffle: Shuffle, seed: int, epoch: int) -> None:
        super().__init__(course.rows, shuffle, seed, epoch)
        self._course, self.own = course, course.rows_of_leg(-1)
        self._of_leg: tuple[int, Rows, PositionReader] | None = None

    def window_at(self, position: int) -> tuple[int, Numbers] | None:
        legs = self._course.legs
        if len(legs) == 1:
            return super().window_at(position)
        number = bisect.bisect_right(legs, position, key=lambda leg: leg.start) - 1
        with self._course.needing(legs[number]):
            if self._of_leg is None or self._of_leg[0] != number:
                rows = self.own if number == len(legs) - 1 else self._course.rows_of_leg(number)
                self._of_leg = number, rows, PositionReader(rows, self._shuffle, self._seed, self._epoch)
            _, rows, reader = self._of_leg
            if (window := reader.window_at(position - legs[number].start)) is None:
                return None
            start, numbers = window
            if isinstance(rows, Unseen) and rows is self.own:
                return legs[number].start + start, rows.selection()[0].pick(numbers)
            sources, ids, _ = identities(rows, numbers)
        for source, places, _ in grouped(sources):
            ids[places] = _numbers_in(self._course.rows, source, ids[places])
        return legs[number].start + start, ids
