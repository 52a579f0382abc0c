"""Which pass each row and each `end()` of a queue belongs to. Everyone derives the same answer from the manifest.

Rows and ends go to the pass that is open when they are published, unless they name a later one. An end names it in its
record. Rows name it by their stream: a producer that is ahead of the others writes to an early stream.
"""

import collections
import functools

from msgspec.structs import replace

from snapshot._migrations.queues import UNNAMED_END, CountedCopies
from snapshot._storage.store import Store
from snapshot._table import ranges
from snapshot._table.catalog import Catalog
from snapshot._table.log import create_record
from snapshot._table.manifest import Manifest
from snapshot._table.pushing import check_version_is_open
from snapshot._table.records import Count, Entry, Head, Id, PassEnd, Range, Record, Save, read_record


class EarlyStream(Record, frozen=True):
    producer: Id  # the first stream of its copy of the queue
    earliest: Count


def declare_early_stream(store: Store, stream: str, early: EarlyStream) -> None:
    """Before its first row is published."""
    create_record(store, _declaration(stream), early)


def describe_stream(store: Store, stream: str) -> EarlyStream:
    """One that is not declared is its copy's first."""
    return read_record(store, _declaration(stream), EarlyStream) or EarlyStream(stream, 0)


def _declaration(stream: str) -> str:
    return f"groups/.early/{stream}.json"


class Passes:
    """As of the last `update`. Not thread-safe."""

    def __init__(self, catalog: Catalog, save: Save, producers: int) -> None:
        self.catalog, self.producers, self._save = catalog, producers, save
        self.limits: list[int] = []  # for each pass that is over, how many rows were published by then
        self.ends: list[tuple[PassEnd, int]] = []  # of the passes that are not over, each with the rows before it
        self._early: dict[EarlyStream, list[Range]] = collections.defaultdict(list)
        self._counted = CountedCopies()
        self._describe = functools.lru_cache(1024)(functools.partial(describe_stream, catalog.manifest.store))
        self._events = self._chunks = self._rows = 0

    @property
    def open(self) -> int:
        return len(self.limits)

    def update(self) -> None:
        """Take in what the catalog has. Another thread may be adding to that."""
        events = self.catalog.events[self._events :]  # before the chunks, so that these reach as far
        ends = [event for event in events if event.type == "end" and event.save == self._save.id]
        calls = [UNNAMED_END] * len(ends)
        if self.producers > 1:  # or nobody can be ahead
            log = self.catalog.manifest.log
            calls = log.store.each(lambda event: log.require(event.number).end or UNNAMED_END, ends)
            self._add_chunks()
        for event, call in zip(ends, calls, strict=True):
            self._add_end(call, event.rows)
        self._events += len(events)

    def _add_chunks(self) -> None:
        chunks = self.catalog.chunks_of(self.catalog.heads[self._save.lineage])[self._chunks :]
        for file, rows in zip(chunks["file"].tolist(), chunks["rows"].tolist(), strict=True):
            stream = self._describe(file.decode().split("/")[1])
            start, self._rows, self._chunks = self._rows, self._rows + rows, self._chunks + 1
            if stream.earliest:
                runs = self._early[stream]
                runs[-1:] = ranges.merged([*runs[-1:], (start, self._rows)])

    def _add_end(self, call: PassEnd, rows: int) -> None:
        if not self._counted.takes(call, self.open):
            self.ends.append((call, rows))
        while len(counted := self.open_ends()[: self.producers]) == self.producers:
            self.limits.append(max([counted[-1][1], *self.limits[-1:]]))
            for end in counted:
                self.ends.remove(end)

    def _is_later(self, named: PassEnd | EarlyStream, number: int) -> bool:
        """Whether it is kept out of the pass `number`."""
        return named.earliest > number and not self._counted.is_counted(named.producer, number)

    def open_ends(self) -> list[tuple[PassEnd, int]]:
        return [end for end in self.ends if not self._is_later(end[0], self.open)]

    def early_rows(self, number: int) -> list[Range]:
        """The rows of later passes that lie among those of this one."""
        early = (runs for stream, runs in self._early.items() if self._is_later(stream, number))
        return ranges.merged(run for runs in early for run in runs)

    def rows_through(self, number: int) -> int:
        """How many are in a pass that is over, and in those before it."""
        return ranges.count(ranges.gaps(self.early_rows(number), self.limits[number])) if number >= 0 else 0


class EndCall:
    """One call of `end()`. It counts once, however often it is tried."""

    def __init__(self, manifest: Manifest, save: Save, passes: Passes | None) -> None:
        """`passes` follows the same manifest. With one producer none is needed."""
        self._manifest, self._save, self._passes = manifest, save, passes
        self._token = manifest.store.clock.token()
        self._slot: int | None = None  # of the last try

    def recorded(self) -> PassEnd | None:
        entry = None if self._slot is None else self._manifest.log.read(self._slot)
        return entry.end if entry and entry.end and entry.end.token == self._token else None

    def record(self, copy: str, earliest: int) -> PassEnd:
        """Returns it with the pass that it counted for as `earliest`."""
        log, stored = self._manifest.log, PassEnd(copy, self._token)

        def decide(head: Head | None) -> Entry | None:
            nonlocal stored
            if self._slot is not None and self._slot < log.length and (found := self.recorded()):
                stored = found
                return None
            assert head is not None
            check_version_is_open(self._manifest, self._save)
            if passes := self._passes:
                passes.catalog.catch_up()
                passes.update()
                stored = replace(stored, earliest=max(earliest, passes.open))
            self._slot = log.length
            return Entry("end", replace(head, ends=head.ends + 1), end=stored)

        self._manifest.refresh()
        self._manifest.append(decide)
        return stored
