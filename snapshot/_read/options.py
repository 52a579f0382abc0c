"""The arguments of a loader, checked once."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from snapshot._arguments import byte_count, import_extra, one_of, whole_number
from snapshot._integrations.launch import Launch as Launch
from snapshot._read.exclusion import Excluded, checked_exclude
from snapshot._read.fetch.formats import FORMATS, Formatter
from snapshot._read.fetch.padding import checked_padding
from snapshot._read.fetch.row_function import row_function
from snapshot._read.measures import GivenWeights, checked_budget, checked_weights
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.state import Shuffle
from snapshot.errors import InvalidArgumentError

# With "auto", a rank's part of a window has a block for each row of its batch, and two such parts fit in 256 MiB.
_AUTO_BYTES_FOR_A_ROW, _LEAST_AUTO_BYTES, _MOST_AUTO_BYTES = 256 << 10, 32 << 20, 96 << 20
# A rank shares a block of each source's window with its neighbour, so it needs many of its own.
_AUTO_BYTES_FOR_A_SOURCE, _MOST_AUTO_BYTES_FOR_SOURCES = 5 << 20, 512 << 20


@dataclass(frozen=True)
class LoaderOptions:
    partition: Partition
    formatter: Formatter
    shuffle: Shuffle
    seed: int
    shuffle_bytes: int
    is_auto_sized: bool  # a state's `shuffle_bytes` then takes the place of this one
    contiguous: bool
    threads: int
    after_break: str | None
    launch: Launch
    exclude: tuple[Excluded, ...]
    max_errors: int
    length: str | None
    budget: float | None  # with one, `partition.batch` is 1
    weights: GivenWeights
    sources: int = 1  # that a mixture begins with

    def __post_init__(self) -> None:
        """Frameworks change the remainder."""
        refills = self.partition.remainder != "keep"
        object.__setattr__(self, "formatter", dataclasses.replace(self.formatter, refills=refills))

    @property
    def has_a_budget(self) -> bool:
        return self.budget is not None

    def with_partition(self, partition: Partition) -> "LoaderOptions":
        size = auto_bytes(partition, self.sources, bool(self.length)) if self.is_auto_sized else self.shuffle_bytes
        formatter = dataclasses.replace(self.formatter, batch_size=self.formatter.batch_size and partition.batch)
        return dataclasses.replace(self, partition=partition, formatter=formatter, shuffle_bytes=size)


def loader_options(
    batch_size: int | None,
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
) -> LoaderOptions:
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size, 1)
    budget = checked_budget(length, batch_budget, batch_size)
    batch_size = 1 if budget else batch_size
    seed, padding = whole_number("seed", seed), checked_padding(pad, pad_multiple, pad_lengths)
    if padding and (batch_size is None or format == "arrow"):
        raise InvalidArgumentError('pad stacks the rows of a batch, so it needs a batch_size, and no format="arrow".')
    shuffle = checked_shuffle(shuffle)
    if not isinstance(contiguous, bool | np.bool_):
        raise InvalidArgumentError(f"contiguous must be True or False, not {contiguous!r}.")
    if contiguous and shuffle:
        raise InvalidArgumentError("contiguous=True is for the stored order. A shuffle needs none: leave one out.")
    if contiguous and length:
        raise InvalidArgumentError("With length, each rank fetches only its share as it is. Leave contiguous out.")
    if weights is not None and shuffle in (False, "live"):
        raise InvalidArgumentError('weights draws from all the rows at random, so it needs shuffle=True or "exact".')
    if one_of("format", format, FORMATS) == "torch":
        import_extra("torch", "torch", 'format="torch"')
    if remainder is None:
        remainder = "pad" if shuffle else "keep"
    remainder = one_of("remainder", remainder, ("keep", "pad", "drop", "mask"))
    launch = Launch(rank, world_size)
    partition = Partition(batch_size or 1, launch.rank, launch.world_size, remainder, bool(shuffle))
    is_auto = isinstance(shuffle_bytes, str) and shuffle_bytes == "auto"
    return LoaderOptions(
        partition,
        Formatter(format, batch_size, row_function(map, seed), None, padding, remainder == "mask"),
        shuffle,
        seed,
        auto_bytes(partition, 1, bool(length)) if is_auto else min(byte_count("shuffle_bytes", shuffle_bytes), 2**60),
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


def auto_bytes(partition: Partition, sources: int = 1, is_by_length: bool = False) -> int:
    for_a_rank = min(max(partition.batch * _AUTO_BYTES_FOR_A_ROW, _LEAST_AUTO_BYTES), _MOST_AUTO_BYTES)
    if is_by_length:  # a rank needs a pool of its own to sort
        for_a_rank = _MOST_AUTO_BYTES
    if sources > 1 and partition.world_size > 1:
        for_a_rank = max(for_a_rank, min(sources * _AUTO_BYTES_FOR_A_SOURCE, _MOST_AUTO_BYTES_FOR_SOURCES))
    return max(partition.world_size * for_a_rank, 2 * _LEAST_AUTO_BYTES)


def checked_shuffle(shuffle: object) -> Shuffle:
    if isinstance(shuffle, bool | np.bool_):
        return bool(shuffle)
    if isinstance(shuffle, str) and shuffle in ("live", "exact"):
        return "live" if shuffle == "live" else "exact"
    raise InvalidArgumentError(
        f'shuffle must be False, True, "live" or "exact", not {shuffle!r}. The size of its buffer is shuffle_bytes.'
    )
