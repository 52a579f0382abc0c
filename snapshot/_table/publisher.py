"""Moves commits from the split logs into the manifest, and finishes the save."""

import functools
import itertools
from collections.abc import Iterator

import pyarrow as pa
from msgspec.structs import replace

from snapshot._format.kinds import root_field
from snapshot._table import ranges
from snapshot._table.config import WorkerConfig
from snapshot._table.manifest import Manifest
from snapshot._table.publication import Publication, finish_entry, merged_warnings
from snapshot._table.records import Entry, Head, Progress, SplitRecord
from snapshot._table.splits import SplitLogs

_SPLITS_IN_A_FIRST_RECORD, _MOST_SPLITS_IN_A_RECORD = 8, 1000
_WIDEST_LOOK = 128
_ATTEMPTS_OUT_OF_TURN = 4
NO_RETURN = (
    "map returns None",
    "map returned None for every one of the first items, and each is saved as a row of None. Is a `return` missing? "
    "To leave an item out, make map a generator that yields nothing for it.",
)


class Publisher:
    def __init__(self, manifest: Manifest, config: WorkerConfig, logs: SplitLogs) -> None:
        self._manifest, self._config, self._logs = manifest, config, logs

    def publish(self, insist: bool = False) -> None:
        """Publish all that continues the frontier.

        It looks once more after each record. A worker that commits meanwhile either is seen then, or sees the
        frontier at its own split, so no commit is left waiting. For the same reason it can leave the rest to
        whoever beats it to a record, unless told to `insist`. Its first record is small, so that losing is cheap.
        """
        most = _SPLITS_IN_A_FIRST_RECORD
        while self._manifest.append(functools.partial(self._decide, None, most), None if insist else 1):
            most = min(most * 8, _MOST_SPLITS_IN_A_RECORD)

    def after_commit(self, split: int) -> None:
        self._manifest.refresh()
        arrival = self._config.save.order == "arrival"
        if arrival and self._manifest.head.progress.frontier != split:
            # In a crowd it may give up: the next commit, or the frontier, picks these records up.
            self._manifest.append(functools.partial(self._decide, split, 1), _ATTEMPTS_OUT_OF_TURN)
        if self._manifest.head.progress.frontier == split:
            self.publish(insist=arrival)  # there, the winner may have published only its own

    def _decide(self, only: int | None, most: int, head: Head | None) -> Entry | None:
        if head is None or not head.is_open(self._config.save):
            return None
        progress = head.progress
        if not self._config.spans or progress.frontier == progress.splits:
            return self._finish(head)
        publication = Publication(self._manifest, head, self._config.max_errors)
        moved = False
        for split, number, record in self._unpublished(head.progress, only, most):
            if failure := publication.add(record.output):
                if moved:
                    break
                return Entry("fail", replace(head, state="failed", failure=failure))
            progress = _after(progress, split, number, record)
            moved |= record.type in ("commit", "done")
        return publication.entry(progress=progress) if moved else None

    def _finish(self, head: Head) -> Entry:
        manifest = self._manifest
        entry = finish_entry(manifest, head, self._config.empty_type() if head.type_at is None else None)
        has_a_map = any(name.startswith("map's ") for name in head.save.fingerprint)
        # There may have been too few rows for any one worker to say so.
        all_none = has_a_map and head.rows and root_field(manifest.row_type(head.type_at).schema).type == pa.null()
        if all_none and (warnings := merged_warnings(manifest, head, dict([NO_RETURN]))):
            return replace(entry, head=replace(entry.head, warnings_at=manifest.log.length), warnings=warnings)
        return entry

    def _unpublished(self, progress: Progress, only: int | None, most: int) -> Iterator[tuple[int, int, SplitRecord]]:
        """The records of one split, or of those from the frontier up to the first that is not done."""
        store = self._manifest.store
        wanted = itertools.count(progress.frontier) if only is None else iter([only])
        splits = itertools.islice((s for s in wanted if not progress.is_done(s)), most)
        width = 1
        while group := list(itertools.islice(splits, width)):
            logs = store.each(lambda split: self._logs.read_from(split, progress.partly.get(split, 1)), group)
            for split, records in zip(group, logs, strict=True):
                for number, record in enumerate(records, progress.partly.get(split, 1)):
                    yield split, number, record
                if not records or records[-1].type != "done" or records[-1].final:
                    return
            width = min(width * 3, _WIDEST_LOOK) if store.remote else 1


def _after(progress: Progress, split: int, number: int, record: SplitRecord) -> Progress:
    if record.type != "done":
        units = record.units - record.span.units
        begun = progress.begun | {split: units} if units else progress.begun
        return replace(progress, partly=progress.partly | {split: number + 1}, begun=begun)
    done = ranges.merged([*progress.done, (split, split + 1)])
    partly = {other: number for other, number in progress.partly.items() if other != split}
    begun = {other: units for other, units in progress.begun.items() if other != split}
    return Progress(done, partly, split + 1 if record.final else progress.splits, progress.units + record.units, begun)
