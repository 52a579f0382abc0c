"""The manifest as its writers see it: the newest record, and a way to add the next."""

import contextlib
import copy
import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from snapshot._format.rowtype import NO_ROWS, RowType
from snapshot._migrations import format_1
from snapshot._storage.store import Store
from snapshot._table import gate, identity, summaries
from snapshot._table.log import Log, paged_name
from snapshot._table.records import Entry, Failure, Head, Save, corrupt
from snapshot.errors import CorruptError, NotFoundError, SaveFailedError, StorageError

STAGED = "/rewrites/"  # in the id of a staging's manifest, between the snapshot's id and its own name
COPYING = "copying"  # an empty file in a manifest's folder, while a copy writes there

_TYPES_KEPT = 16


def staged_name(base: int, rest: str) -> str:
    """Of a staging, or of its save. Any file of either then shows whether it can still be published."""
    return f"r{base:07x}{rest}"


def base_of(name: str) -> int | None:
    return int(name[1:8], 16) if re.match("r[0-9a-f]{7}", name) else None


class Manifest:
    def __init__(self, store: Store, id_: str) -> None:
        self.store, self.id = store, id_
        self.log = Log(store, f"manifest/{id_}", Entry)
        self._types: dict[int, RowType] = {}
        self._metadata: tuple[int | None, dict[str, Any]] = None, {}
        self._warnings: tuple[int | None, dict[str, str]] = None, {}

    @staticmethod
    def find(store: Store, read_ahead: bool = False) -> "Manifest | None":
        """The manifest at a path, at its newest record, or None if no save has begun there. See `Log.open`."""
        id_ = identity.read_id(store)
        if id_ is None:
            return None
        manifest = Manifest(store, id_)
        return manifest if (manifest.log.open() if read_ahead else manifest.refresh()) else None

    @staticmethod
    def open(store: Store, read_ahead: bool = False) -> "Manifest":
        manifest = Manifest.find(store, read_ahead)
        if manifest is None:
            if store.backend.can_list and _holds_a_manifest(store) and identity.read_id(store) is None:
                if any(COPYING in store.children(f"manifest/{id_}") for id_ in store.children("manifest")):
                    raise NotFoundError(f"The copy to {store.url} has not finished. If it has stopped, run it again.")
                raise corrupt(store, identity.NAME, "it is missing")
            raise NotFoundError(
                f"There is no snapshot at {store.url}. Check the path, or wait for one with wait=True (--wait)."
            )
        return manifest

    @staticmethod
    def reopen(store: Store, id_: str) -> "Manifest":
        """A known snapshot's manifest, at its newest record. Raises if the snapshot has been removed."""
        manifest = Manifest(store, id_)
        manifest.check_still_there()
        manifest.refresh()
        return manifest

    @property
    def head(self) -> Head:
        assert self.log.last is not None
        return self.log.last.head

    def refresh(self, thorough: bool = False) -> bool:
        return self.log.refresh(thorough)

    def check_still_there(self) -> None:
        snapshot, _, staging = self.id.partition(STAGED)
        if identity.read_id(self.store) != snapshot:
            raise SaveFailedError(f"The snapshot at {self.store.url} was removed while in use. Start again.")
        if staging and Manifest.open(self.store).head.first_chunk != base_of(staging):
            raise SaveFailedError(f"The version of {self.store.url} that was being rewritten has been replaced.")

    @contextlib.contextmanager
    def blaming_removal(self) -> Iterator[None]:
        """Files go missing in many ways when a snapshot is removed, and none of them names the cause."""
        try:
            yield
        except (CorruptError, StorageError):
            with contextlib.suppress(CorruptError, StorageError):
                self.check_still_there()
            raise

    def append(self, decide: Callable[[Head | None], Entry | None], attempts: int | None = None) -> bool:
        """Add the record that `decide` makes of the newest head; after losing the slot, ask it again.

        False if it made none, or if all the attempts lost.
        """
        losses = 0
        while losses != attempts:
            last = None if self.log.last is None else self.head
            if last:
                gate.check_can_write(self.store, last)
            try:
                entry = decide(last)
            except CorruptError:
                if self.refresh():  # the save ended meanwhile, and its logs were cleaned away
                    continue
                raise
            if entry is None:
                return False
            head = gate.require(entry.head, last.reader_features, last.writer_features) if last else entry.head
            if format_1.awaits_upgrade(last or head):
                head = format_1.upgraded(self.store, self.id, head)
            date = head.date if entry.type == "upgrade" else self.store.clock.date()
            if self.log.append(replace(entry, head=replace(head, date=date))):
                with contextlib.suppress(StorageError, CorruptError):  # readers do without, only more slowly
                    summaries.write_newest(self.log)
                return True
            losses += 1
            if losses > 1:
                self.store.back_off(losses)
                self.refresh()
        return False

    def upgrade(self) -> None:
        """Before a change that adds no record of its own first. Any record would do the same."""
        if self.log.last and format_1.awaits_upgrade(self.head):
            self.append(lambda head: Entry("upgrade", head) if head and format_1.awaits_upgrade(head) else None)

    def fail(self, save: Save, failure: Failure) -> bool:
        def decide(head: Head | None) -> Entry | None:
            if head is None or not head.is_open(save):
                return None
            return Entry("fail", replace(head, state="failed", failure=failure))

        return self.append(decide)

    def row_type(self, number: int | None) -> RowType:
        """The type of rows that record `number` holds."""
        if number is None:
            return NO_ROWS
        found = self._types.get(number)
        if found is None:
            try:
                found = RowType.from_json(self.log.require(number).row_type or {})
            except StorageError:
                raise
            except (KeyError, TypeError, ValueError, OSError, pa.ArrowException) as error:
                raise corrupt(self.store, paged_name(self.log.folder, number), "its schema is unreadable") from error
            self._types = {**(self._types if len(self._types) < _TYPES_KEPT else {}), number: found}
        return found

    def metadata(self, head: Head) -> dict[str, Any]:
        number, metadata = self._metadata
        if number != head.began_at:
            self._metadata = _, metadata = head.began_at, self.log.require(head.began_at).metadata or {}
        return copy.deepcopy(metadata)

    def warnings(self, head: Head) -> dict[str, str]:
        if head.warnings_at is None:
            return {}
        number, warnings = self._warnings
        if number != head.warnings_at:
            warnings = self.log.require(head.warnings_at).warnings
            self._warnings = head.warnings_at, warnings
        return warnings


def _holds_a_manifest(store: Store) -> bool:
    try:
        return {"manifest", "streams"} <= set(store.children(""))
    except StorageError:
        return False
