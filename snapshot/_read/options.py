"""The arguments of a loader, once they are checked."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from snapshot._integrations.launch import Launch as Launch
from snapshot._read.exclusion import Excluded
from snapshot._read.fetch.formats import Formatter
from snapshot._read.measures import GivenWeights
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
