"""Hands a worker new splits.

One record deals out a round of splits, one for each worker, and a listing shows which are free. So a claim takes the
same few requests whether there are two workers or a thousand.
"""

import math

from snapshot._storage.store import Store
from snapshot._table.config import ClaimedSplit, WorkerConfig
from snapshot._table.heartbeat import SUPERVISOR_PREFIX, Pulses
from snapshot._table.log import PAGE, paged_name
from snapshot._table.records import Round, SplitRecord, corrupt
from snapshot._table.splits import SplitLogs, rounds_log, span_of

_GROWTH = 16
_CROWD = 32
_SPLITS_A_SECOND = 200
_OF_AN_INTERVAL = 0.75  # so that a split usually ends before the flush timer cuts it in two


class SplitAssigner:
    def __init__(self, store: Store, config: WorkerConfig, logs: SplitLogs, pulses: Pulses) -> None:
        self._store, self._config, self._logs, self._pulses = store, config, logs, pulses
        self._rounds = rounds_log(store, config.save.id)
        self._known: dict[int, Round] = {}
        self._map_runner = 1  # among how many free splits to pick; it grows as claims collide
        self._pace: tuple[int, float, int] | None = None
        self._present = 0  # workers, at our own last count
        self.cursor = 0  # every split before it is claimed

    @property
    def workers(self) -> int:
        return max(self._rounds.last.workers if self._rounds.last else 1, self._present)

    @property
    def dealt(self) -> int:
        return self._rounds.last.stop if self._rounds.last else 0

    def observe(self, units: int, seconds: float, size: int) -> None:
        """Learn what a whole split cost."""
        self._pace = units, max(seconds, 1e-6), max(size, 1)

    def claim(self, frontier: int) -> ClaimedSplit | None:
        """None once every split is claimed."""
        clock, losses, joining = self._store.clock, 0, not self._present
        if joining:
            self._count_workers()
        self.cursor = start = max(self.cursor, frontier)
        self._map_runner = max(self._map_runner * 3 // 4, 1)
        while start < self.dealt or self._find_more(start):
            stop = min(self.dealt, (start // PAGE + 1) * PAGE)
            taken = self._logs.claimed_on_page(start // PAGE) if self.workers > 1 or losses else set()
            free = [split for split in range(start, stop) if split not in taken]
            if start == self.cursor:
                self.cursor = free[0] if free else stop
            # When a crowd is after the last few, most leave them to the others, and come back if any are left.
            rivals = self.workers // 4 if self.workers >= _CROWD and (joining or losses) else 0
            if not free or (clock.random() * rivals > len(free) and not self._is_the_end(self.dealt)):
                start = self.cursor if self._is_the_end(stop) else stop
                continue
            split = free[int(clock.random() * min(max(self._map_runner, rivals, self.workers // 8), len(free)))]
            record = self._first_claim(split)
            won = self._logs.create(split, 0, record)
            self.cursor += split == self.cursor
            if won:
                return ClaimedSplit(split, 0, record)
            losses, start = losses + 1, max(start, self.cursor)
            self._map_runner = min(self._map_runner * 4, self.workers)
            self._store.back_off(losses)
        return None

    def _is_the_end(self, split: int) -> bool:
        last = self._rounds.last
        return not self._config.spans or (last is not None and last.final and split >= last.stop)

    def _count_workers(self) -> None:
        present = sum(not who.startswith(SUPERVISOR_PREFIX) for who in self._pulses.members())
        self._present = max(present, self._config.workers)

    def _first_claim(self, split: int) -> SplitRecord:
        number, round_ = self._rounds.length - 1, self._rounds.last
        assert round_ is not None
        known = {number: round_}
        while round_.first > split:
            number -= 1
            round_ = known[number] = self._known.get(number) or self._rounds.require(number)
        self._known = known
        if split >= round_.stop:  # workers that outlived the save have begun its log again, after `clean` removed it
            raise corrupt(self._store, paged_name(self._rounds.folder, number), "it does not lead up to the next round")
        span = span_of(self._config.spans, round_, split)
        final = round_.final and split == round_.stop - 1
        return SplitRecord("claim", self._config.stream, self._config.lease, span, span.units, final)

    def _find_more(self, split: int) -> bool:
        while split >= self.dealt:
            if self._is_the_end(split):
                return False
            if not self._rounds.refresh():
                self._rounds.append(self._next_round())
        return True

    def _next_round(self) -> Round:
        spans, last = self._config.spans, self._rounds.last
        index = 0 if last is None else last.span + (last.cuts[-1] == spans[last.span].stop)
        span = spans[index]
        cuts = [last.cuts[-1] if last and last.span == index else span.start.unit]
        self._count_workers()
        workers = self._present
        size = self._split_size(span.stop - cuts[0] + sum(later.units for later in spans[index + 1 :]), workers)
        while cuts[-1] < span.stop and len(cuts) <= min(workers, PAGE):
            cuts.append(span.stop if span.start.inside_unit else min(self._config.boundary(cuts[-1] + size), span.stop))
        return Round(self.dealt, index, cuts, workers, index == len(spans) - 1 and cuts[-1] == span.stop)

    def _split_size(self, units_left: int, workers: int) -> int:
        """Small at first, then one chunk or one flush interval of work, and smaller again near the end."""
        config = self._config
        if self._pace is None:
            last = self._rounds.last
            return config.first_split if last is None or workers < _CROWD else last.cuts[1] - last.cuts[0]
        units, seconds, size = self._pace
        rate = units / seconds
        # A crowd's splits must be long enough, from the second on, to stay within the store's request limits.
        least = rate * workers / _SPLITS_A_SECOND if self._store.remote and workers >= _CROWD else 0
        worth_a_claim = max(least, rate * (0.5 if self._store.remote else 0.05))
        in_time = max(min(rate * config.flush_interval * _OF_AN_INTERVAL, units_left / (2 * workers)), worth_a_claim)
        return max(math.floor(min(max(units * _GROWTH, least), units * config.chunk_bytes / size, in_time)), 1)
