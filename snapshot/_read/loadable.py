"""`loader`, with the arguments that a dataset and a mixture both take."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from snapshot._arguments import byte_count, import_extra, one_of, whole_number
from snapshot._read.exclusion import checked_exclude
from snapshot._read.fetch.formats import FORMATS, Formatter
from snapshot._read.fetch.padding import checked_padding
from snapshot._read.fetch.row_function import row_function
from snapshot._read.measures import checked_budget, checked_weights
from snapshot._read.options import Launch, LoaderOptions, auto_bytes, checked_shuffle
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.state import Shuffle
from snapshot.errors import InvalidArgumentError

L = TypeVar("L")


class Loadable(Generic[L]):
    def loader(
        self,
        batch_size: int | None = None,
        *,
        shuffle: Shuffle = False,
        seed: int = 0,
        rank: Any = None,
        world_size: int | None = None,
        remainder: str | None = None,
        format: str = "numpy",
        shuffle_bytes: int | str = "256MiB",
        map: Callable[..., Any] | None = None,
        threads: int = 0,
        contiguous: bool = False,
        after_break: str | None = None,
        pad: Any = None,
        pad_multiple: int = 1,
        pad_lengths: Any = False,
        exclude: Any = None,
        max_errors: int = 0,
        length: str | None = None,
        batch_budget: float | None = None,
        weights: Any = None,
    ) -> L:
        """This rank's batches (or rows, without a `batch_size`), an epoch to a loop, resumable at the exact row."""
        if batch_size is not None:
            batch_size = whole_number("batch_size", batch_size, 1)
        budget = checked_budget(length, batch_budget, batch_size)
        batch_size = 1 if budget else batch_size
        seed, padding = whole_number("seed", seed), checked_padding(pad, pad_multiple, pad_lengths)
        if padding and (batch_size is None or format == "arrow"):
            raise InvalidArgumentError(
                'pad stacks the rows of a batch, so it needs a batch_size, and no format="arrow".'
            )
        shuffle = checked_shuffle(shuffle)
        if not isinstance(contiguous, bool | np.bool_):
            raise InvalidArgumentError(f"contiguous must be True or False, not {contiguous!r}.")
        if contiguous and shuffle:
            raise InvalidArgumentError("contiguous=True is for the stored order. A shuffle needs none: leave one out.")
        if contiguous and length:
            raise InvalidArgumentError("With length, each rank fetches only its share as it is. Leave contiguous out.")
        if weights is not None and shuffle in (False, "live"):
            raise InvalidArgumentError(
                'weights draws from all the rows at random, so it needs shuffle=True or "exact".'
            )
        if one_of("format", format, FORMATS) == "torch":
            import_extra("torch", "torch", 'format="torch"')
        if remainder is None:
            remainder = "pad" if shuffle else "keep"
        remainder = one_of("remainder", remainder, ("keep", "pad", "drop", "mask"))
        launch = Launch(rank, world_size)
        partition = Partition(batch_size or 1, launch.rank, launch.world_size, remainder, bool(shuffle))
        is_auto = isinstance(shuffle_bytes, str) and shuffle_bytes == "auto"
        size = auto_bytes(partition, 1, bool(length)) if is_auto else byte_count("shuffle_bytes", shuffle_bytes)
        options = LoaderOptions(
            partition,
            Formatter(format, batch_size, row_function(map, seed), None, padding, remainder == "mask"),
            shuffle,
            seed,
            min(size, 2**60),
            is_auto,
            bool(contiguous),
            whole_number("threads", threads),
            None if after_break is None else one_of("after_break", after_break, ("restart", "next", "continue")),
            launch,
            checked_exclude(exclude),
            whole_number("max_errors", max_errors),
            length,
            budget,
            checked_weights(weights),
        )
        return self._loader_with(options)

    def _loader_with(self, options: LoaderOptions) -> L:
        raise NotImplementedError
