"""Which rows `load` writes, and in what order."""

import contextlib
import itertools
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from snapshot import Dataset, Mixture
from snapshot._format.batches import arrow_size

from .options import given

_SLICE_BYTES, _MOST_SLICE_ROWS = 16 << 20, 1 << 18


@dataclass(frozen=True)
class RowOptions:
    limit: int | None
    skip: int
    shuffle: Any
    seed: int
    epoch: int
    shuffle_bytes: str | None
    rank: int | str | None
    world_size: int | None
    contiguous: bool
    remainder: str | None
    locate: tuple[int, int] | None
    batch_size: int | None
    length: str | None
    batch_budget: float | None
    weight_column: str | None
    shared: str | None
    state_path: str | None
    linger: bool
    storage_options: dict[str, Any] | None

    @property
    def is_a_range(self) -> bool:
        """Whether the rows are consecutive ones, in stored order."""
        is_alone = (self.rank, self.world_size) in ((None, None), (0, 1))
        return is_alone and not self.shuffle and self.shared is None

    def range_of(self, dataset: Dataset) -> Dataset:
        """It waits for those rows."""
        self._from_a_loader(dataset, "arrow").close()  # what a loader refuses is refused in every format
        return dataset[self.skip :].head(sys.maxsize if self.limit is None else self.limit)

    @contextlib.contextmanager
    def rows(self, dataset: Dataset | Mixture, format_: str) -> Iterator[Iterator[Any]]:
        """Rows one by one, as the library gives them without a batch size; any other size gives another order."""
        with contextlib.ExitStack() as stack:
            if self.shared is None:
                rows: Any = stack.enter_context(contextlib.closing(self._from_a_loader(dataset, format_)))
            else:
                assert isinstance(dataset, Dataset)
                rows = stack.enter_context(self._from_a_group(dataset, self.shared))
            yield itertools.islice(rows, self.limit)

    def _from_a_group(self, dataset: Dataset, name: str) -> Any:
        return dataset.shared(
            name,
            shuffle=self.shuffle,
            seed=self.seed,
            epoch=self.epoch,
            linger=self.linger,
            state_path=self.state_path,
            storage_options=self.storage_options if "://" in (self.state_path or "") else None,
        )

    def _from_a_loader(self, dataset: Dataset | Mixture, format_: str) -> Any:
        # Commands do not wait for each other at every step, so it does no harm that one has a row more.
        warnings.filterwarnings("ignore", ".* some ranks get one batch more")
        loader = self._loader(dataset, format_, self.rank)
        loader.skip(self.skip)
        return iter(loader)

    def located(self, dataset: Dataset | Mixture) -> Any:
        """It is the same on any rank."""
        assert self.locate is not None
        rank = 0 if self.rank is None else self.rank
        return self._loader(dataset, "numpy", rank, 1 if rank == 0 else None).locate(*self.locate)

    def _loader(
        self, dataset: Dataset | Mixture, format_: str, rank: int | str | None, ranks: int | None = None
    ) -> Any:
        loader = dataset.loader(
            self.batch_size,
            shuffle=self.shuffle,
            seed=self.seed,
            remainder=self.remainder or "keep",
            format=format_,
            rank=rank,
            world_size=ranks if self.world_size is None else self.world_size,
            length=self.length,
            batch_budget=self.batch_budget,
            weights=self.weight_column,
            contiguous=self.contiguous,
            **given(shuffle_bytes=self.shuffle_bytes),
        )
        loader.set_epoch(self.epoch)
        return loader


def batches_of(dataset: Dataset) -> Iterator[Any]:
    """A dataset of known length as Arrow batches, read a bounded slice at a time."""
    start, step = 0, 4
    while start < len(dataset):
        table = dataset[start : start + step].to_arrow()
        yield from table.to_batches()
        start += step
        step = max(min(step * 8, step * _SLICE_BYTES // max(arrow_size(table), 1), _MOST_SLICE_ROWS), 1)
