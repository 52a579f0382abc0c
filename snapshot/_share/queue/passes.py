"""Which pass each row and each `end()` of a queue belongs to. Everyone derives the same answer from the manifest.

Rows and ends go to the pass that is open when they are published, unless they name a later one. An end names it in its
record. Rows name it by their stream: a producer that is ahead of the others writes to an early stream.
"""

import collections
import functools
from dataclasses import dataclass

from msgspec.structs import replace

from snapshot._storage.store import Store
from snapshot._table import ranges
from snapshot._table.catalog import Catalog
from snapshot._table.log import create_record
from snapshot._table.manifest import Manifest
from snapshot._table.pushing import check_version_is_open
from snapshot._table.records import Count, Entry, Head, Id, PassEnd, Range, Record, Save, read_record

_UNNAMED = PassEnd("", "")  # an end that does not say whose it is


class EarlyStream(Record, frozen=True):
    producer: Id
    earliest: Count


def declare_early_stream(store: Store, stream: str, early: EarlyStream) -> None:
    """Before its first row is published."""
    create_record(store, _declaration(stream), early)


def describe_stream(store: Store, stream: str) -> EarlyStream:
    """One that is not declared is its producer's first."""
    return read_record(store, _declaration(stream), EarlyStream) or EarlyStream(stream, 0)


def _declaration(stream: str) -> str:
    return f"groups/.early/{stream}.json"


@dataclass(frozen=True)
class End:
    call: PassEnd
    rows: int  # that were published before it


class Passes:
    """As of the last `update`. Not thread-safe."""

    def __init__(self, catalog: Catalog, save: Save, producers: int) -> None:
        self.catalog, self.producers, self._save = catalog, producers, save
        self.limits: list[int] = []  # for each pass that is over, how many rows were published by then
        self.ends: list[End] = []  # of the passes that are not over, in order
        self.reach: dict[str, int] = {}  # for each producer, where its last rows stop, early ones apart
        self._early: dict[EarlyStream, list[Range]] = collections.defaultdict(list)
        self._by_count: dict[str, int] = {}  # producers whose place is ignored, and from which pass
        self._describe = functools.lru_cache(1024)(functools.partial(describe_stream, catalog.manifest.store))
        self._events = self._calls = self._chunks = self._rows = 0

    @property
    def open(self) -> int:
        return len(self.limits)

    def update(self) -> None:
        """Take in what the catalog has. Another thread may be adding to that."""
        events = self.catalog.events[self._events :]  # before the chunks, so that these reach as far
        ends = [event for event in events if event.type == "end" and event.save == self._save.id]
        calls = [_UNNAMED] * len(ends)
        if self.producers > 1:  # or nobody can be ahead
            log = self.catalog.manifest.log
            calls = log.store.each(lambda event: log.require(event.number).end or _UNNAMED, ends)
            self._add_chunks()
        for event, call in zip(ends, calls, strict=True):
            self._add_end(End(call, event.rows))
        self._events += len(events)
        self._calls += sum(not call.by_count for call in calls)

    def _add_chunks(self) -> None:
        chunks = self.catalog.chunks_of(self.catalog.heads[self._save.lineage])[self._chunks :]
        for file, rows in zip(chunks["file"].tolist(), chunks["rows"].tolist(), strict=True):
            stream = self._describe(file.decode().split("/")[1])
            start, self._rows, self._chunks = self._rows, self._rows + rows, self._chunks + 1
            if stream.earliest:
                runs = self._early[stream]
                runs[-1:] = ranges.merged([*runs[-1:], (start, self._rows)])
            else:
                self.reach[stream.producer] = self._rows

    def _add_end(self, end: End) -> None:
        if end.call.by_count:
            self._by_count.setdefault(end.call.producer, self.open)
        else:
            self.ends.append(end)
        while len(counted := self.open_ends()[: self.producers]) == self.producers:
            self.limits.append(max([counted[-1].rows, *self.limits[-1:]]))
            self.ends = [end for end in self.ends if not any(end is other for other in counted)]

    def is_early(self, producer: str, earliest: int, number: int | None = None) -> bool:
        """Whether what names the pass `earliest` is kept out of the pass `number`, by default the open one."""
        number = self.open if number is None else number
        return earliest > number and number < self._by_count.get(producer, earliest)

    def open_ends(self) -> list[End]:
        return [end for end in self.ends if not self.is_early(end.call.producer, end.call.earliest)]

    def early_rows(self, number: int) -> list[Range]:
        """The rows of later passes that lie among those of this one."""
        early = (
            runs for stream, runs in self._early.items() if self.is_early(stream.producer, stream.earliest, number)
        )
        return ranges.merged(run for runs in early for run in runs)

    def producers_ahead(self) -> set[str]:
        places = [(stream.producer, stream.earliest) for stream in self._early]
        places += [(end.call.producer, end.call.earliest) for end in self.ends]
        return {producer for producer, earliest in places if self.is_early(producer, earliest)}

    def producers_at_work(self) -> dict[str, int]:
        """Those that have put rows into the open pass, and where the last of them stop."""
        start = self.limits[-1] if self.limits else 0
        stops = {producer: stop for producer, stop in self.reach.items() if stop > start}
        for stream, runs in self._early.items():
            if stream.earliest == self.open or (stream.earliest < self.open and runs[-1][1] > start):
                stops[stream.producer] = max(runs[-1][1], stops.get(stream.producer, 0))
        return stops

    def ignore_place_of(self, producer: str, manifest: Manifest) -> bool:
        """Send its rows and ends to the open pass from here on, unless something was published since `update`."""
        call = PassEnd(producer, manifest.store.clock.token(), by_count=True)

        def decide(head: Head | None) -> Entry | None:
            unchanged = head and head.is_open(self._save) and (head.rows, head.ends) == (self._rows, self._calls)
            return Entry("end", head, end=call) if head and unchanged else None

        return manifest.append(decide)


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

    def record(self, call: PassEnd) -> PassEnd:
        """Returns it with the pass that it counted for as `earliest`."""
        log, stored = self._manifest.log, call

        def decide(head: Head | None) -> Entry | None:
            nonlocal stored
            if self._slot is not None and self._slot < log.length and (found := self.recorded()):
                stored = found
                return None
            assert head is not None
            check_version_is_open(self._manifest, self._save)
            earliest = 0
            if passes := self._passes:
                passes.catalog.catch_up()
                passes.update()
                earliest = call.earliest if passes.is_early(call.producer, call.earliest) else passes.open
            self._slot, stored = log.length, replace(call, token=self._token, earliest=earliest)
            return Entry("end", replace(head, ends=head.ends + 1), end=stored)

        self._manifest.refresh()
        self._manifest.append(decide)
        return stored
