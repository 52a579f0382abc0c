"""`ds.shared`: readers that draw from one position, which is kept in storage."""

import contextlib
import itertools
import math
import threading
import weakref
from collections.abc import Generator, Iterator
from typing import Any, Self
from urllib.parse import quote

import msgspec
import numpy as np

from snapshot._arguments import PathLike, StorageOptions, whole_number
from snapshot._format.kinds import size_of
from snapshot._read.fetch.formats import Formatter
from snapshot._read.fetch.positions import Drawn
from snapshot._read.fetch.reading import wait_for_every_row
from snapshot._read.options import checked_shuffle
from snapshot._read.plan.orders import needs_every_row
from snapshot._read.plan.state import Shuffle
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.split import upgrade_step
from snapshot._share.claimant import Claimant
from snapshot._share.course import Course, CourseReader
from snapshot._share.legs import joined_course
from snapshot._storage.store import Store, open_store
from snapshot._table import ranges
from snapshot._table.group import GroupMember, GroupState, group_folder
from snapshot._table.records import Range
from snapshot._table.waiting import Waiter
from snapshot.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    SnapshotError,
    StateMismatchError,
    StorageError,
)

_STATE_FORMAT = 1
_READ_BYTES = 4 << 20
_LONGEST_NAME = 200
_GONE = object()  # stands for an item whose rows have all been deleted


class SharedReader:
    """An iterator and a context manager. Get one from `Dataset.shared`. A forked or pickled copy is another reader."""

    def __init__(
        self,
        rows: Rows,
        name: str,
        batch_size: int | None,
        shuffle: Shuffle,
        seed: int,
        epoch: int,
        linger: bool,
        state_path: PathLike | None,
        storage_options: StorageOptions,
    ) -> None:
        folder_name = quote(name, safe="").replace(".", "%2E") if isinstance(name, str) else ""
        if not 0 < len(folder_name) <= _LONGEST_NAME:
            raise InvalidArgumentError(f"A shared reader's name must be a short text, not {name!r}.")
        batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        shuffle, seed, epoch = checked_shuffle(shuffle), whole_number("seed", seed), whole_number("epoch", epoch)
        view, *_ = versions = rows.versions()
        if shuffle and any(not each.follows and each.head.state != "finished" for each in versions):
            raise InvalidArgumentError("Readers of a partial snapshot would shuffle different rows. Use wait=True.")
        store = view.store if state_path is None else open_store(state_path, storage_options)
        _check_writable(store, group_folder(folder_name, view.head.save.lineage, epoch))
        course = joined_course(rows, store, folder_name, epoch, {"shuffle": shuffle, "seed": seed * bool(shuffle)})
        first = course.legs[0]
        self._identity = {"format": _STATE_FORMAT, "snapshot": view.id, "version": first.versions[0], "epoch": epoch}
        # The lineage tells a version from one of the same number that was overwritten before it finished.
        self._identity |= {"lineage": first.lineages[0], **course.order}
        self._group = store, course.folder, GroupState(first.versions[0], epoch, course.order)
        self._supply = course, batch_size, shuffle, seed, epoch, linger, store
        self._start()

    @property
    def _course(self) -> Course:
        return self._supply[0]

    def _start(self) -> None:
        self._claimant = Claimant(GroupMember(*self._group), _Positions(*self._supply))
        self._items: Iterator[Any] | None = None
        self._asking = threading.Lock()
        weakref.finalize(self, self._claimant.abandon, last_is_done=False)

    def _own_claimant(self) -> Claimant:
        if self._claimant.is_inherited:
            self._start()
        return self._claimant

    def __getstate__(self) -> tuple[Any, ...]:
        return self._identity, self._group, self._supply

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._identity, self._group, self._supply = state
        self._start()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._items is None or self._claimant.is_inherited:
            claimant = self._own_claimant()
            self._items = self._items or claimant.items()
        if not self._asking.acquire(False):
            raise InvalidArgumentError(
                "Two threads are using one shared reader, which cannot tell whose item is done. Call ds.shared with "
                "the same name in each thread."
            )
        try:
            while (item := next(self._items)) is _GONE:
                pass
            return item
        except BaseException:
            self._close(last_is_done=False)
            raise
        finally:
            self._asking.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with contextlib.suppress(*[SnapshotError] * (kind is not None)):  # the caller's error is the one to show
            self._close(last_is_done=kind is None)

    def close(self) -> None:
        """Count the last item as done, and give back the rest. Leaving the `with` block does this."""
        self._close(last_is_done=True)

    def _close(self, last_is_done: bool) -> None:
        self._items = None
        self._claimant.close(last_is_done)

    def state_dict(self) -> dict[str, Any]:
        """What the whole group has done, as JSON. Other readers' last second may be missing."""
        self._own_claimant().record()
        state = {**self._identity, "done": [list(range_) for range_ in self._claimant.member.state.done]}
        return state | {"later": later} if (later := self._course.later_lineages()) else state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Rewind the whole group. Call it in one process; the others follow within a second."""
        try:
            done = msgspec.convert(state["done"], list[Range])
            later = msgspec.convert(state.get("later", []), list[list[str]])
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise StateMismatchError(f"That is not a shared reader's state ({error!r}).") from None
        for key, ours in self._identity.items():
            if state.get(key) != ours and not (key == "rows" and self._course.was_named(state.get(key))):
                raise StateMismatchError(
                    f"The state has {key}={state.get(key)!r}, and this reader {key}={ours!r}. Open it to match."
                    + (upgrade_step(self._course.rows) if key == "rows" else "")
                )
        if later != self._course.later_lineages()[: len(later)]:
            raise StateMismatchError("The state is from a group that went on to other versions. Load it into that one.")
        self._own_claimant().rewind(done)


def _check_writable(store: Store, folder: str) -> None:
    try:
        store.check_can_create()
        probe = f"{folder}/alive/{store.clock.token()}.probe"
        store.put(probe, [b"probe"], durable=False)
        try:
            store.check_is_atomic(probe, b"probe")
        finally:
            store.delete(probe)
    except (StorageError, FailedPreconditionError) as error:
        raise FailedPreconditionError(
            f"Shared readers cannot keep their position at {store.url}. Give a state_path (--state-path) that they "
            f"can all write to. {error}"
        ) from None


class _Positions:
    """The supply of a dataset's read order."""

    most = math.inf

    def __init__(
        self, course: Course, size: int | None, shuffle: Shuffle, seed: int, epoch: int, linger: bool, store: Store
    ) -> None:
        self._linger, self._store, self._shuffle = linger, store, shuffle
        self._reader, self._formatter = CourseReader(course, shuffle, seed, epoch), Formatter("numpy", size)
        self._rows, self._start = self._reader.own, course.legs[-1].start
        self._needs_the_end = needs_every_row(shuffle, epoch)
        version = self._rows.versions()[0]
        self._delays, self._waiter = store.poll_delays(), Waiter(version.store, version.timeout)
        self._seen = -1
        self._failure: SnapshotError | None = None
        self.step = size or 1

    def limit(self) -> tuple[int, bool]:
        rows = self._rows
        if self._needs_the_end:
            wait_for_every_row(rows, self._shuffle)
        # Asked first, so that every row before it is counted.
        self._failure = None if rows.poll().is_complete else rows.waits_for().version.stopped_short()
        count, is_complete = rows.extent()
        if count != self._seen:
            self._seen = count
            self._waiter.progressed()
        return self._start + count, is_complete or self._failure is not None

    def items(self, start: int, stop: int) -> Generator[Any]:
        self._delays, self._seen = self._store.poll_delays(), -1
        size = self.step
        while start < stop and len((drawn := self._reader.draw(start, min(start + size, stop))).is_there):
            yield from self._items_of(drawn)
            start += len(drawn.is_there)
            if drawn.rows:
                fitting = drawn.rows[0].num_rows * _READ_BYTES // max(size_of(drawn.rows[0]), 1)
                size = max(min(size * 16, fitting) // self.step, 1) * self.step

    def _items_of(self, drawn: Drawn) -> Iterator[Any]:
        """One for each step of positions, so a batch that has lost rows is shorter."""
        counts = np.add.reduceat(drawn.is_there, np.arange(0, len(drawn.is_there), self.step), dtype=np.int64)
        edges = [0, *(np.flatnonzero(np.diff(counts) | (counts[1:] < self.step)) + 1).tolist(), len(counts)]
        done = 0
        for first, stop in itertools.pairwise(edges):  # a run of whole items, or a single other one
            if drawn.rows and (rows := int(counts[first]) * (stop - first)):
                yield from self._formatter.items(drawn.rows[0].slice(done, rows), drawn.rows[1])
                done += rows
            else:
                yield _GONE

    def pause(self, member: GroupMember, ended: bool) -> bool:
        if not ended:  # rows may also come from a rewind, or from a reader that leaves or dies
            view = self._rows.waits_for().version
            if self._waiter.is_time_to_check() and not member.look_for_the_gone() and not view.poll(thorough=True):
                view.check_on(self._waiter)
            return self._waiter.pause(view.waited_for())
        maybe_gone = member.look_for_the_gone()
        if ranges.gaps(member.state.done, self._start + self._rows.extent().rows) and (self._linger or maybe_gone):
            self._store.clock.sleep(next(self._delays))
            return True
        if self._failure:
            raise self._failure
        self._rows.check()
        return False

    def recorded(self, member: GroupMember) -> None:
        """A snapshot keeps the rows that are done with."""

    def is_removed(self) -> bool:
        return False
