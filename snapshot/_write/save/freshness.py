"""Whether the saved rows are still those that the code gives, where the fingerprint has not changed.

It knows nothing of how the input is compared.
"""

import contextlib
import functools
from collections.abc import Callable

from snapshot._notices import collecting
from snapshot._read.rows.rows import Rows
from snapshot._storage.store import Store
from snapshot._table.observations import Observations, Sample, read_observations
from snapshot._table.records import Head, InputPart
from snapshot._table.request import Stale
from snapshot._table.splits import read_plan
from snapshot._write.observing.state import first_change, first_out_of_sight
from snapshot._write.save.fingerprint import Fingerprint
from snapshot._write.save.refresh_plan import RefreshPlan
from snapshot._write.save.replay import Replay, chosen, moved
from snapshot._write.save.replay_kept import KeptReplay
from snapshot._write.workers.worker import Work
from snapshot.errors import InvalidArgumentError


class Freshness:
    def __init__(self, store: Store, fingerprint: Fingerprint, work: Callable[[], Work], runs_here: bool) -> None:
        """`work` is only called for a replay. `runs_here` says that the workers are on this machine."""
        self._store, self._fingerprint, self._work, self._runs_here = store, fingerprint, work, runs_here

    def check(self, head: Head, grown_to: list[InputPart] | None = None) -> Stale | None:
        """`grown_to` is the input, if files were added."""
        records = read_observations(self._store, head.save)
        reason = self._first_change(head, records)
        samples = [sample for record in records for sample in record.samples]
        if samples and not reason and not self._fingerprint.has_dependencies:
            work = self._work()
            samples = self._in_this_input(chosen(samples, bool(work.options.map_batch_size)), head, grown_to)
            reason = self._replay(work, Replay(work), samples, bool(grown_to))
        return Stale(head.save.observations, reason) if reason else None

    def check_kept(self, plan: RefreshPlan, rows: Rows) -> Stale | None:
        """For the rows that a refresh would keep, of this input."""
        head, work = plan.stored.version.head, self._work()
        reason = self._first_change(head, read_observations(self._store, head.save))
        if work.transform and not reason and not self._fingerprint.has_dependencies:
            replay = KeptReplay(plan, rows, work.transform)
            reason = self._replay(work, replay, replay.samples, bool(len(plan.wanted))) if replay.samples else None
        return Stale(head.save.observations, reason) if reason else None

    def _first_change(self, head: Head, records: list[Observations]) -> str | None:
        if head.rows and not records and self._fingerprint.has_code:
            return "the record of what its code read is missing"
        reason = first_change(touched := [each for record in records for each in record.touched])
        if not reason and not self._fingerprint.has_dependencies and (unseen := first_out_of_sight(touched)):
            raise self._refusal(f"its workers read {unseen}, which this process does not share")
        return reason

    def _replay(self, work: Work, replay: Replay | KeptReplay, samples: list[Sample], more_follows: bool) -> str | None:
        with collecting({}), contextlib.ExitStack() as stack:  # the save has given its warnings
            observer = work.observer
            stack.callback(lambda: self._fingerprint.comparison.note_use(observer.stop() if observer else ()))
            first = replay.digests(samples)
            differing = [sample for sample, rows in first.items() if rows != sample.rows]
            if None in first.values() and not self._runs_here:
                raise self._refusal("its code fails in this process")
            if differing and (used := self._fingerprint.comparison.used):
                raise self._refusal(f"its code gives other rows since an earlier call changed its {used[0]}")
            # A map that keeps state between items would be spoilt, by this replay, for the calls that follow.
            again = list(first) if differing or more_follows else []
            if any(rows != first[sample] for sample, rows in replay.digests(again).items()):
                raise self._refusal("its code gives other rows each time")
        if differing:
            at = differing[0].start
            return f"its code now gives other rows for {work.source.locate(at.unit, at.items)}"
        return None if first else "none of its batches could be made again"

    def _in_this_input(self, samples: list[Sample], head: Head, grown_to: list[InputPart] | None) -> list[Sample]:
        parts_of, newest = functools.cache(lambda save: read_plan(self._store, save).parts), head.save.id
        return [
            moved(each, parts_of(each.save), grown_to or parts_of(newest)) if grown_to or each.save != newest else each
            for each in samples
        ]

    def _refusal(self, why: str) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"mode='cache' cannot check {self._store.url}: {why}. Name what decides the rows, such as a seed or a "
            "version, in depends_on (--depends-on), or use mode='resume' (--resume) to keep them unchecked."
        )
