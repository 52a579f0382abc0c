"""Finds splits whose holders have left, died or gone silent, and takes them over."""

import itertools

from msgspec.structs import replace

from snapshot._table import ranges
from snapshot._table.assigner import SplitAssigner
from snapshot._table.config import ClaimedSplit, WorkerConfig
from snapshot._table.heartbeat import Pulses, Watch
from snapshot._table.manifest import Manifest
from snapshot._table.publisher import Publisher
from snapshot._table.records import Output, SplitRecord
from snapshot._table.splits import SplitLogs

_SPLITS_WATCHED_BY_ALL = 64  # shared among the workers, so that watching costs the same in any crowd
_WIDEST_SURVEY = 1024
_MOST_DOUBLINGS = 12


class TakeoverMonitor:
    def __init__(
        self,
        manifest: Manifest,
        config: WorkerConfig,
        logs: SplitLogs,
        pulses: Pulses,
        assigner: SplitAssigner,
        publisher: Publisher,
    ) -> None:
        self._manifest, self._config, self._logs = manifest, config, logs
        self._assigner, self._publisher = assigner, publisher
        self._store, self._clock = manifest.store, manifest.store.clock
        self._watch = Watch(pulses)
        self._suspects: dict[int, float] = {}  # split -> when to look at it next
        self._frontier: tuple[int, int] | None = None
        self._frontier_since = 0.0
        self._next_sample = 0.0
        self._restraint = 0.1 + 0.9 * self._clock.random()  # so that a crowd does not step in all at once

    def find(self, idle: bool) -> ClaimedSplit | None:
        """Take over a split if one needs it. A busy worker looks only at a stuck frontier, and at its suspects."""
        progress, now = self._manifest.head.progress, self._clock.now()
        frontier = progress.frontier, progress.partly.get(progress.frontier, 0)
        if self._frontier in (None, frontier):
            self._suspects[progress.frontier] = now
        if frontier != self._frontier:
            self._frontier, self._frontier_since = frontier, now
        if idle and now >= self._next_sample:
            self._next_sample = now + min(0.25, self._config.lease / 4)
            self._suspect(
                max(_SPLITS_WATCHED_BY_ALL // self._assigner.workers, 1) - len(self._suspects), at_random=True
            )
        due = sorted(split for split, when in self._suspects.items() if when <= now)
        for split, newest in zip(due, self._store.each(self._newest, due), strict=True):
            del self._suspects[split]
            if claimed := newest and self._consider(split, *newest):
                # Workers seldom die alone. Watching the others from now on saves a lease for each of them.
                self._suspect(_WIDEST_SURVEY, at_random=False)
                return claimed
        return None

    def _suspect(self, count: int, at_random: bool) -> None:
        progress = self._manifest.head.progress
        # Past our own cursor, splits may have been claimed since we last looked.
        stop = max(self._assigner.cursor, 0 if at_random else progress.frontier + 2 * self._assigner.workers + 2)
        gaps = ranges.gaps(progress.done, stop) if count > 0 else []
        candidates = list(itertools.islice(itertools.chain(*itertools.starmap(range, gaps)), 4 * _WIDEST_SURVEY))
        while candidates and count > 0:
            index = int(self._clock.random() * len(candidates)) if at_random else 0
            self._suspects.setdefault(candidates.pop(index), 0.0)
            count -= 1

    def _newest(self, split: int) -> tuple[int, SplitRecord] | None:
        progress = self._manifest.head.progress
        start = progress.partly.get(split, 1) - 1
        records = [] if progress.is_done(split) else self._logs.read_from(split, start)
        return (start + len(records) - 1, records[-1]) if records else None

    def _consider(self, split: int, number: int, record: SplitRecord) -> ClaimedSplit | None:
        progress, now = self._manifest.head.progress, self._clock.now()
        unpublished = split == progress.frontier and number >= progress.partly.get(split, 1)
        # Its holder publishes, unless it died just then. The larger the crowd, the longer each gives it.
        patience = min((self._assigner.workers - 1) / 50, self._config.lease) * self._restraint
        if unpublished and now - self._frontier_since >= patience:
            self._publisher.publish()
        if record.type == "done" or (record.stream == self._config.stream and record.type != "release"):
            return None
        verdict, death = "dead", None
        if record.type != "release":
            verdict, death = self._watch.judge(record.stream, record.lease * 2 ** min(record.stalls, _MOST_DOUBLINGS))
        if verdict == "unsure":
            self._suspects[split] = now + min(record.lease / 8, 1 if self._store.remote else 0.25)
        if verdict in ("alive", "unsure"):
            return None
        claim = replace(
            record,
            type="claim",
            stream=self._config.stream,
            lease=self._config.lease,
            output=Output(),
            crashes=record.crashes + (death is not None),
            stalls=record.stalls + (verdict == "silent"),
            deaths=[*record.deaths, death] if death else record.deaths,
        )
        return ClaimedSplit(split, number + 1, claim) if self._logs.create(split, number + 1, claim) else None
