"""`Loader`: epochs of a dataset for one rank, and the state that resumes them.

Readers that share out an order by other rules use `snapshot._read.positions.PositionReader`, which turns positions
into Arrow batches, and `snapshot._read.formats.Formatter("numpy", batch_size).items`, which turns those into items.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from snapshot._arguments import byte_count, import_extra, one_of, whole_number
from snapshot._order.partition import Partition
from snapshot._order.state import FORMAT, Shuffle, State
from snapshot._read.epoch import Epoch
from snapshot._read.feed import Feed, Slab, warn_if_uneven
from snapshot._read.formats import FORMATS, Formatter
from snapshot._read.layout import describe
from snapshot._read.mapping import mapped_on_threads
from snapshot._read.ranks import resolve_rank
from snapshot._table.blocks import BlockReader
from snapshot._table.version import open_version
from snapshot.errors import InvalidArgumentError, NotFinishedError, NotFoundError, StateMismatchError

if TYPE_CHECKING:
    from snapshot._read.dataset import Dataset


@dataclasses.dataclass(slots=True)
class Cursor:
    """How far one loop has come. A loop that has been left behind goes on moving only its own."""

    epoch: int
    lanes: int
    position: int = 0
    skipped: int = 0  # of this rank's rows of the step at `position`
    resumes: bool = False  # the next loop starts here, not at the start of the epoch


class Loader:
    """Each loop over it is one epoch. Get one from `Dataset.loader`."""

    def __init__(
        self,
        dataset: "Dataset",
        batch_size: int | None,
        shuffle: Shuffle,
        seed: int,
        rank: int | str | None,
        world_size: int | None,
        remainder: str | None,
        format: str,
        shuffle_bytes: int | str,
        map: Callable[[Any], Any] | None,
        threads: int,
    ) -> None:
        if batch_size is not None:
            batch_size = whole_number("batch_size", batch_size, 1)
        if map is not None and not callable(map):
            raise InvalidArgumentError(f"map must be a function that takes a row, not {map!r}.")
        self._dataset = dataset
        self._shuffle, self._seed = checked_shuffle(shuffle), whole_number("seed", seed)
        self._shuffle_bytes = min(byte_count("shuffle_bytes", shuffle_bytes), 2**60)
        self._threads = whole_number("threads", threads)
        self._formatter = Formatter(one_of("format", format, FORMATS), batch_size, map)
        if format == "torch":
            import_extra("torch", "torch", 'format="torch"')
        if remainder is None:
            remainder = "pad" if self._shuffle else "keep"
        remainder = one_of("remainder", remainder, ("keep", "pad", "drop"))
        self._partition = Partition(batch_size or 1, *resolve_rank(rank, world_size), remainder, bool(self._shuffle))
        self._rows_named = describe(dataset._selection)
        self._cursor = self._start_of(0)

    @property
    def epoch(self) -> int:
        """The epoch of the loop under way, or else of the next."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop that epoch. If it is the current one, a loaded position is kept."""
        if whole_number("epoch", epoch) != self.epoch:
            self._cursor = self._start_of(int(epoch))

    def skip(self, rows: int) -> None:
        """Start the next loop after this rank's first `rows` rows of the current epoch, without reading them."""
        steps, skipped = divmod(whole_number("rows", rows), self._partition.batch)
        step = self._partition.step
        self._cursor = Cursor(self.epoch, step, min(steps, 2**61 // step) * step, skipped, resumes=True)

    def __len__(self) -> int:
        """The batches that this rank gets in a whole epoch."""
        return self._partition.batches(len(self._dataset))

    def __bool__(self) -> bool:
        return self._rows() is None or len(self) > 0

    def __iter__(self) -> Iterator[Any]:
        cursor = self._begin()
        return self._deliver(cursor, self._items(self._slabs(cursor)))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the caller has received. It is JSON, and the same on every rank."""
        return self._state(self._cursor).to_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next loop go on from a state, in its version of the snapshot."""
        cursor, least_step = self._restore(state)
        rows = self._rows()
        if cursor.position and rows is not None and rows - cursor.position < least_step:
            cursor = self._start_of(cursor.epoch + 1)
        self._cursor = cursor

    def __repr__(self) -> str:
        partition = self._partition
        return (
            f"<Loader of {self._dataset!r}: batch_size={self._formatter.batch_size}, shuffle={self._shuffle!r}, "
            f"rank {partition.rank} of {partition.world_size}, epoch {self.epoch}>"
        )

    def _start_of(self, epoch: int) -> Cursor:
        return Cursor(epoch, self._partition.step)

    def _rows(self) -> int | None:
        """How many the dataset has, once that is known."""
        try:
            return len(self._dataset)
        except TypeError:
            return None

    def _next_start(self) -> Cursor:
        return dataclasses.replace(self._cursor) if self._cursor.resumes else self._start_of(self.epoch)

    def _begin(self) -> Cursor:
        self._cursor = self._next_start()
        return self._cursor

    def _slabs(self, cursor: Cursor, stride: int = 1) -> Generator[Slab | None]:
        dataset = self._dataset
        source = dataset._reader, dataset._columns, dataset._selection
        epoch = Epoch(*source, self._shuffle, self._seed, cursor.epoch, self._shuffle_bytes, cursor.lanes)
        partition = dataclasses.replace(self._partition, start=cursor.position, stride=stride)
        rows, skipped = self._rows(), cursor.skipped
        warn_if_uneven(partition, rows or 0)
        with contextlib.closing(Feed(epoch, partition).slabs()) as slabs:
            for slab in slabs:
                if slab and skipped:
                    yield from _without_first_rows(slab, skipped, partition)
                    skipped = 0
                else:
                    yield slab
        dataset._check_columns()
        if rows is None:
            warn_if_uneven(partition, len(dataset))

    def _items(self, slabs: Generator[Slab | None], stride: int = 1) -> Generator[Iterator[tuple[int, Any]]]:
        """Runs of items, each item with the position after it."""
        formatter, period = self._formatter, self._partition.step * stride
        with contextlib.closing(slabs):
            if formatter.map:
                yield from mapped_on_threads(slabs, formatter, period, self._threads)
                return
            for slab in filter(None, slabs):
                yield zip(slab.ends(period), formatter.items(slab.batch, slab.row_type, slab.private), strict=True)

    def _deliver(self, cursor: Cursor, runs: Generator[Iterator[tuple[int, Any]]]) -> Generator[Any]:
        with contextlib.closing(runs):
            items = itertools.chain.from_iterable(runs)
            for cursor.position, item in itertools.islice(items, 1):
                cursor.resumes, cursor.skipped = False, 0
                yield item
            for cursor.position, item in items:
                yield item
        if self._cursor is cursor:
            self._cursor = self._start_of(cursor.epoch + 1)

    def _state(self, cursor: Cursor) -> State:
        view, partition = self._dataset._view, self._partition
        rows = self._rows_named
        if self._shuffle and rows == describe(None) and not view.follows and view.head.state != "finished":
            rows = describe(range(view.rows))  # more rows would be another order
        return State(
            *(FORMAT, view.id, view.head.version, view.head.save.lineage, rows),
            *(self._shuffle, self._seed, self._shuffle_bytes if self._shuffle else 0),
            *(cursor.epoch, cursor.position, cursor.lanes, partition.step if partition.remainder == "drop" else 1),
        )

    def _restore(self, stored: dict[str, Any]) -> tuple[Cursor, int]:
        """Check a state and turn to its version. Returns where it is, and the least step that it would still take."""
        state, dataset = State.parse(stored), self._dataset
        view = dataset._view
        state.check_settings(self._state(self._cursor), view.store.url)
        if state.version != view.head.version:
            try:
                view = open_version(view.store, state.version, view.follows, False, view.timeout)
            except (NotFoundError, NotFinishedError) as error:
                raise StateMismatchError(f"This state is for version {state.version}. {error}") from error
        if (state.snapshot, state.lineage) != (view.id, view.head.save.lineage):
            raise StateMismatchError(
                f"This state is from a save to {view.store.url} that was overwritten. Start without the state."
            )
        if view is not dataset._view:
            reader = BlockReader(view, dataset._reader.cache)
            self._dataset = type(dataset)(reader, dataset._columns, dataset._selection)
        if not state.position:
            return self._start_of(state.epoch), 1
        return Cursor(state.epoch, state.lanes, state.position, resumes=True), state.least_step


def checked_shuffle(shuffle: object) -> Shuffle:
    if isinstance(shuffle, bool | np.bool_):
        return bool(shuffle)
    if isinstance(shuffle, str) and shuffle == "live":
        return "live"
    raise InvalidArgumentError(
        f'shuffle must be False, True or "live", not {shuffle!r}. The size of its buffer is shuffle_bytes.'
    )


def _without_first_rows(slab: Slab, rows: int, partition: Partition) -> Iterator[Slab]:
    """Only its first batch gets shorter."""
    batch, edge = partition.batch, min(slab.start + partition.step * partition.stride, slab.stop)
    if rows < slab.batch.num_rows:
        yield slab._replace(batch=slab.batch.slice(rows, batch - rows), stop=edge)
    if batch < slab.batch.num_rows:
        yield slab._replace(batch=slab.batch.slice(batch), start=edge)
