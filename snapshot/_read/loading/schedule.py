"""What a loader reads in each epoch, and how a place in that is written down."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from snapshot._read.loading.options import LoaderOptions
from snapshot._read.loading.steps import Steps
from snapshot._read.loading.windows import Waiting
from snapshot._read.plan.partition import Partition
from snapshot._table.version import Version, open_version
from snapshot.errors import NotFinishedError, NotFoundError, StateMismatchError


@dataclass(slots=True)
class Cursor:
    """How far one loop has come. A loop that has been left behind goes on moving only its own."""

    epoch: int
    lanes: int
    position: int = 0
    skipped: int = 0  # of this rank's rows of the step at `position`
    resumes: bool = False  # the next loop starts here, not at the start of the epoch


class Restored(NamedTuple):
    cursor: Cursor
    least_step: int  # with fewer rows than this left, the epoch was over


class Schedule(ABC):
    """Picklable. Restoring a state may change its versions and its options."""

    options: LoaderOptions
    stays_at_the_end = False  # its state after an epoch is that epoch's end, not the start of the next

    @abstractmethod
    def length(self) -> int:
        """The rows in an epoch. Raises `TypeError` while there is no telling."""

    @abstractmethod
    def known_length(self) -> int | None:
        """The same, without waiting or raising."""

    @abstractmethod
    def steps(self, cursor: Cursor, partition: Partition) -> Generator[Steps | Waiting]: ...

    @abstractmethod
    def state(self, cursor: Cursor) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, stored: dict[str, Any]) -> Restored:
        """Check a state and turn to its versions. If it raises, nothing has changed."""

    def least_step(self) -> int:
        partition = self.options.partition
        return partition.step if partition.remainder == "drop" else 1

    def skip_of(self, cursor: Cursor) -> tuple[int, ...]:
        """For a state: the rows of the next step that each rank skips, of how many, and how many ranks."""
        partition = self.options.partition
        return (cursor.skipped, partition.batch, partition.world_size) if cursor.skipped else ()

    def cursor_at(self, epoch: int, lanes: int, position: int, skip: tuple[int, ...]) -> Cursor:
        """From a state."""
        partition = self.options.partition
        if not position and not skip:
            return Cursor(epoch, partition.step)
        skipped, batch, world_size = skip or (0, partition.batch, partition.world_size)
        if (batch, world_size) == (partition.batch, partition.world_size):
            return Cursor(epoch, lanes, position, min(skipped, batch - 1), resumes=True)
        if world_size == 1:
            return Cursor(epoch, lanes, position + skipped, resumes=True)
        raise StateMismatchError(
            f"This state was taken after skip() had stopped inside a batch, on {world_size} ranks with "
            f"batch_size={batch}. Resume with those, or use a state from after the next batch."
        )


def versions_numbered(own: list[Version], numbers: list[int]) -> list[Version]:
    """The versions that a state names, of the snapshots that a loader has."""
    opened: dict[tuple[Version, int], Version] = {(version, version.head.version): version for version in own}
    for version, number in zip(own, numbers, strict=True):
        if (version, number) not in opened:
            try:
                opened[version, number] = open_version(version.store, number, version.follows, False, version.timeout)
            except (NotFoundError, NotFinishedError) as error:
                raise StateMismatchError(f"This state is for version {number}. {error}") from error
    return [opened[pair] for pair in zip(own, numbers, strict=True)]
