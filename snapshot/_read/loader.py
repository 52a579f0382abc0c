"""`Loader`: epochs of a dataset or a mixture for one rank, and the state that resumes them."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from snapshot._arguments import whole_number
from snapshot._read.cursor import Cursor, Loop
from snapshot._read.feed import Place
from snapshot._read.fetch.mapping import Runs
from snapshot._read.options import Launch


class BaseLoader:
    """What is the same whoever runs its loops. Inside a loop, a move takes effect at the next batch."""

    _cursor: Cursor

    @property
    def epoch(self) -> int:
        """The epoch of the loop under way, or once its last batch has been received, of the next."""
        return self._cursor.epoch

    @property
    def position(self) -> int:
        """The rows of this epoch that all ranks have been given."""
        return self._cursor.feed.rows_given(self._cursor.place(self._trained()))

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of that epoch. If it is the current one, a loaded position is kept."""
        self._cursor.set_epoch(whole_number("epoch", epoch))

    def seek(self, position: int) -> None:
        """Go forwards or back in this epoch's order, without reading. Give every rank the same number."""
        self._cursor.seek(whole_number("position", position))

    def skip(self, rows: int) -> None:
        """Go on after this rank's first `rows` rows of the current epoch, without reading them."""
        self._cursor.skip(whole_number("rows", rows))

    def locate(self, start: int, stop: int) -> pa.Table:
        """The rows at these positions of this epoch, on whichever rank; for packed rows, the pieces of documents."""
        return self._cursor.locate(start := whole_number("start", start), whole_number("stop", stop, start))

    @property
    def skipped(self) -> pa.Table:
        """This rank's rows that `max_errors` has left out: their `source`, `row_id` and `error`."""
        return self._cursor.failures.table()

    def __bool__(self) -> bool:
        self._cursor.find_ranks()
        return self._cursor.batches_after(0) != 0

    def _trained(self) -> Loop:
        """As of the last batch that counts."""
        return self._cursor.loop


class Loader(BaseLoader):
    """Each loop over it is one epoch. Get one from `Dataset.loader`."""

    def __init__(self, cursor: Cursor, source: str) -> None:
        self._cursor, self._source = cursor, source

    def __len__(self) -> int:
        """The batches that this rank gets in a whole epoch."""
        return self._cursor.batches()

    def __iter__(self) -> Iterator[Any]:
        return self._cursor.going_on(functools.partial(self._cursor.run, self._read))

    def _read(self, cursor: Cursor, place: Place) -> Runs:
        Launch.check_loop(self)
        return cursor.read(place)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the caller has received. It is JSON, and the same on every rank."""
        Launch.check_state()
        return self._cursor.state(self._trained())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a state, in its version of each snapshot."""
        self._cursor.restore(state)

    def __repr__(self) -> str:
        options, epoch = self._cursor.options, self._cursor.loop.start.epoch
        size = f"batch_budget={options.budget:.15g}" if options.budget else f"batch_size={options.formatter.batch_size}"
        return (
            f"<Loader of {self._source}: {size}, shuffle={options.shuffle!r}, "
            f"rank {options.partition.rank} of {options.partition.world_size}, epoch {epoch}>"
        )

    if not TYPE_CHECKING:
        __class__ = property(Launch.class_of)


def cursor_of(loader: Any) -> Cursor:
    """Of any of this package's loaders, for its adapters."""
    cursor: Cursor = loader._cursor  # noqa: SLF001 (an attribute would be public)
    return cursor
