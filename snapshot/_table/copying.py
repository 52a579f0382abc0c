"""A copy's files, and the order that keeps every version whole: chunks, then records, then tags.

A first copy writes `snapshot.json` after those, so until then there is no snapshot.
"""

import bisect
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from snapshot._storage.backend import TEMP_SUFFIX
from snapshot._storage.store import Store
from snapshot._table import gate, identity, retention
from snapshot._table.catalog import Catalog
from snapshot._table.id_files import id_file
from snapshot._table.log import paged_name
from snapshot._table.manifest import COPYING, Manifest
from snapshot._table.records import CHUNK_FILE, corrupt, seal, token_of, unseal
from snapshot._table.retention import Retention
from snapshot._table.splits import plan_name
from snapshot._table.summaries import FAN, ChunkTable, summary_name
from snapshot._table.traces import files_of_traces
from snapshot._table.version import refuse_a_queue
from snapshot.errors import AlreadyExistsError, FailedPreconditionError, NotFinishedError

_RECORDS_AT_ONCE = 64


class Copy:
    """Of the source's finished versions, as they were when this was made."""

    def __init__(self, source: Store, destination: Store) -> None:
        self.source, self.destination = source, destination
        self.manifest = manifest = Manifest.open(source)
        refuse_a_queue(manifest)
        gate.check_can_write(source, manifest.head)  # such a feature may have files that are not known here
        self._catalog = Catalog(manifest)
        self.version = max(self._catalog.finished(), default=0)
        if not self.version:
            raise NotFinishedError(f"{source.url} has no finished version to copy. See snapshot.wait (snapshot wait).")
        self._heads = [head for head in self._catalog.heads.values() if head.version <= self.version]
        self._records = manifest.log.length if manifest.head.version == self.version else self._records_finished()
        self._their_tags, self._their_state = self._read_retention()
        self._mark = f"{manifest.log.folder}/{COPYING}"
        self._is_first = not self._holds_the_snapshot()
        self._present = set(destination.walk())
        self._copy = Manifest(destination, manifest.id)
        self._check_has_one_history()
        is_open = not self._is_first and self._copy.refresh()
        self._had = list(Catalog(self._copy).finished()) if is_open else []
        self._state = self._with_prunes(retention.read(self._copy) if is_open else Retention())

    def _records_finished(self) -> int:
        log = self.manifest.log
        return bisect.bisect_right(range(log.length), self.version, key=lambda n: log.require(n).head.version)

    def _read_retention(self) -> tuple[set[str], Retention]:
        """Every tag that the source ever had, and its state."""
        log = retention.log_of(self.manifest)
        states = self.source.each(log.require, range(log.length))
        return {name for state in states for name in state.tags}, retention.read(self.manifest)

    def _holds_the_snapshot(self) -> bool:
        """False if the destination is empty, or has a first copy that was stopped."""
        store = self.destination
        others, found = identity.other_files(store), identity.read_id(store)
        if found == self.manifest.id:
            return True
        has_only_begun = others == ["manifest"] and all(name.startswith(self._mark) for name in store.walk("manifest"))
        if found is None and (not others or has_only_begun or store.read(self._mark) is not None):
            return False
        is_a_snapshot = found or "manifest" in others
        what = "another snapshot" if is_a_snapshot else f"files that are not a snapshot's, such as {others[0]!r}"
        raise AlreadyExistsError(f"{store.url} holds {what}. Copy to an empty path.")

    def _check_has_one_history(self) -> None:
        """Each record is made from the one before, so the newest speaks for all."""
        is_record = re.compile(rf"{self.manifest.log.folder}/\d{{6}}/\d{{9}}\.json").fullmatch
        if newest := max(filter(is_record, self._present), default=None):
            ours, theirs = self.destination.read(newest), self.source.read(newest)
            if newest > self._record(self._records - 1) or not (ours and theirs and token_of(ours) == token_of(theirs)):
                raise AlreadyExistsError(
                    f"{self.destination.url} has changes that {self.source.url} lacks, and a copy would lose them. "
                    "Copy the other way, or to an empty path."
                )

    def _record(self, number: int) -> str:
        return paged_name(self.manifest.log.folder, number)

    def _with_prunes(self, own: Retention) -> Retention:
        """Versions that the destination has stay as they are. Of the new ones, the source's pruned ones are pruned."""
        last = max(self._had, default=0)
        if not any(head.version > last and self._their_state.is_pruned(head) for head in self._heads):
            return own
        horizon = max(own.horizon, min(self._their_state.horizon, self.version))
        older = [head for head in self._heads if head.state == "finished" and head.version < horizon]
        kept = [h.version for h in older if not (own if h.version <= last else self._their_state).is_pruned(h)]
        return replace(own, horizon=horizon, spared=kept)

    def missing_chunks(self) -> ChunkTable:
        """One that a stopped copy left counts only if it has its whole size."""
        catalog, last = self._catalog, max(self._had, default=0)
        needed = catalog.files_of_any(h for h in self._heads if h.version > last and not self._state.is_pruned(h))
        places = {file.decode(errors="replace"): place for place, file in enumerate(catalog.chunks["file"].tolist())}
        if outside := next((file for file in needed if not CHUNK_FILE.match(file)), None):
            raise corrupt(self.source, "manifest", f"it names {outside!r}, which is outside the snapshot's streams")
        published = set(Catalog(self._copy).chunks["file"].astype(str)) if self._had else set()
        unsure = sorted(needed & self._present - published)
        sizes = zip(unsure, self.destination.each(self.destination.size, unsure), strict=True)
        cut_short = {file for file, size in sizes if size != catalog.chunks["size"][places[file]]}
        return catalog.chunks[sorted(places[file] for file in (needed - self._present) | cut_short)]

    def begin(self) -> None:
        """What a killed copy left half written is removed. After the first, others may write too: `clean` does it."""
        self.destination.put(self._mark, [])
        for name in self._present if self._is_first else ():
            if name.endswith(TEMP_SUFFIX):
                self.destination.delete(name)

    def commit(self) -> None:
        """Once the chunks are there."""
        store, records = self.destination, list(map(self._record, range(self._records)))
        self._copy_records(*self._side_files())
        if self._is_first:
            self._copy_records(records)
        else:
            self._copy_identity()  # its format may have been upgraded
            self._change_retention(self._state)  # before the records, or a pruned version would seem whole
            self._append([name for name in records if name not in self._present])
        self._copy_records([], self._summaries())
        self._change_retention(self._with_tags())
        if self._is_first:
            self._copy_identity()
        store.delete(self._mark)

    def _with_tags(self) -> Retention:
        """The source's tags, and those of the destination's own that the source never had."""
        kept = {h.version for h in self._heads if h.state == "finished" and not self._state.is_pruned(h)}
        own = {name: version for name, version in self._state.tags.items() if name not in self._their_tags}
        theirs = {name: version for name, version in self._their_state.tags.items() if version in kept}
        return replace(self._state, tags=own | theirs)

    def _side_files(self) -> tuple[list[str], list[str]]:
        """Those that the versions need, and those that later saves and rewrites go by."""
        ids = sorted({id_file(self.manifest, name) for head in self._heads for name in head.id_files})
        if gate.DERIVED in self.manifest.head.writer_features:
            ids += sorted(files_of_traces(self.manifest, self._records))
        if not self.source.backend.can_list:
            return ids, sorted({plan_name(event.save) for event in self._catalog.events})
        listed = (name for folder in ("plans", "observations") for name in self.source.walk(folder))
        return ids, [name for name in listed if name.endswith(".json")]

    def _summaries(self) -> list[str]:
        sizes = [FAN**level for level in range(1, self._records.bit_length()) if FAN**level <= self._records]
        log = self.manifest.log
        return [summary_name(log, start, n) for n in sizes for start in range(0, self._records - n + 1, n)]

    def _checked(self, name: str, is_needed: bool = True) -> bytes | None:
        if (data := self.source.read(name)) is not None:
            unseal(self.source, name, data, msgspec.Raw)
        elif is_needed:
            raise corrupt(self.source, name, "it is missing")
        return data

    def _copy_records(self, needed: Sequence[str], optional: Sequence[str] = ()) -> None:
        def copy(item: tuple[str, bool]) -> None:
            if (data := self._checked(*item)) is not None:
                self.destination.put(item[0], [data])

        items = [*((name, True) for name in needed), *((name, False) for name in optional)]
        (self.source if self.source.remote else self.destination).each(
            copy, [item for item in items if item[0] not in self._present]
        )

    def _append(self, names: list[str]) -> None:
        """One at a time, as readers take a gap for damage."""
        for start in range(0, len(names), _RECORDS_AT_ONCE):
            some = names[start : start + _RECORDS_AT_ONCE]
            for name, data in zip(some, self.source.each(self._checked, some), strict=True):
                self._create(name, data)

    def _create(self, name: str, data: Any) -> None:
        """A store that cannot create atomically has no other writer to lose to."""
        store = self.destination
        try:
            store.check_can_create()
            winner = store.create(name, data)
        except FailedPreconditionError:
            return store.put(name, [data])
        if winner is not None and token_of(winner) != token_of(data):
            raise AlreadyExistsError(f"{store.url} was changed during the copy. Let that end, then copy again.")
        return None

    def _change_retention(self, state: Retention) -> None:
        if state != retention.read_log(self._copy):
            log = retention.log_of(self._copy)
            for number, record in enumerate([state, replace(state, repeats=True)], log.length):
                name = paged_name(log.folder, number)
                self._create(name, seal(name, self.destination.clock.token(), record))

    def _copy_identity(self) -> None:
        data = self.source.read(identity.NAME)
        if data is None or identity.read_id(self.source) != self.manifest.id:
            raise FailedPreconditionError(f"The snapshot at {self.source.url} was removed during the copy.")
        if data != self.destination.read(identity.NAME):
            self.destination.put(identity.NAME, [data])
