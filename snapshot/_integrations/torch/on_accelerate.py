"""A loader under Accelerate."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, ClassVar

from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils import data

from snapshot._integrations.callers import ACCELERATE, call_in, required
from snapshot._read.cursor import Cursor, Loop, Read
from snapshot._read.feed import Place
from snapshot._read.fetch.mapping import Runs
from snapshot.errors import InvalidArgumentError, SnapshotError


@dataclasses.dataclass
class Prepared:
    """What `accelerator.prepare` would have built a new DataLoader to do."""

    device: Any  # None leaves batches where they are
    non_blocking: bool
    cuts_repeats: bool  # `gather_for_metrics` may
    _left_untrained: Loop | None = None  # one that has closed, and in which no optimizer stepped

    def to_save(self, cursor: Cursor) -> Loop:
        """`save_state` saves every loader. After a resume, one that was only evaluated on must not start midway."""
        if cursor.loop is self._left_untrained and _Status.sees_steps and call_in(ACCELERATE, "Accelerator").owner:
            return cursor.next_loop()
        return cursor.loop

    def loop(self, cursor: Cursor, read: Read, loop: Loop | None) -> Generator[Any]:
        from accelerate.state import GradientState
        from accelerate.utils import send_to_device

        state, status = GradientState(), _Status()
        add, remove = (required(state, name, "accelerate") for name in ("_add_dataloader", "_remove_dataloader"))
        cursor.find_ranks()
        loop, step, rows = loop or cursor.next_loop(), cursor.options.partition.step, cursor.feed.known_length()
        read = read if rows else functools.partial(_one_behind, read)
        add(status)
        hook = register_optimizer_step_post_hook(status.note_a_step)
        try:
            with contextlib.closing(cursor.run(read, loop)) as batches:
                for batch in batches:
                    status.end_of_dataloader = loop.position + step > (rows or 0) and cursor.is_over(loop)
                    if status.end_of_dataloader and self.cuts_repeats and not cursor.options.has_a_budget:
                        status.remainder = (cursor.feed.length() - loop.start.position) % step
                    yield batch if self.device is None else send_to_device(batch, self.device, self.non_blocking)
        finally:
            hook.remove()
            remove(status)
            if not status.has_trained:
                self._left_untrained = loop


class _Status:
    """What gradient accumulation and `gather_for_metrics` ask of the loop under way."""

    end_of_dataloader = False
    remainder = 0  # how many of the last step's gathered rows to keep, if not all
    has_trained = False
    sees_steps: ClassVar[bool] = False  # until then, this may be a job without an optimizer, or with an unknown kind

    def note_a_step(self, *_: object) -> None:
        self.has_trained = _Status.sees_steps = True


def _one_behind(read: Read, cursor: Cursor, place: Place) -> Runs:
    """Every rank must know of a batch whether it is the last, however far each has seen a running save come."""
    held: list[tuple[int, Any]] = []
    with contextlib.closing(read(cursor, place)) as runs:
        try:
            for item in itertools.chain.from_iterable(runs):
                yield iter(held)
                held = [item]
        except SnapshotError:
            yield iter(held)
            raise
    yield iter(held)


def prepare(cursor: Cursor, batch_size: int | None) -> Prepared | None:
    """Fit the loader to the accelerator that is preparing it, if one is."""
    _, accelerator, variables = call_in(ACCELERATE, "Accelerator")
    if accelerator is None:
        return None
    if cursor.options.launch.is_auto:
        rank, world_size = _data_parallel_ranks(accelerator)
        cursor.fix_ranks(rank, world_size, _share_of(batch_size, world_size) if accelerator.split_batches else None)
    partition = cursor.options.partition
    has_repeats = partition.remainder in ("pad", "mask") and not cursor.options.contiguous
    evens = (accelerator.even_batches or has_repeats) and partition.world_size > 1 and partition.remainder != "drop"
    if evens and cursor.options.contiguous:
        raise InvalidArgumentError(
            "gather_for_metrics could not tell the repeats that even out contiguous=True from its rows. Leave "
            'contiguous out, or leave this loader out of prepare and pass remainder="mask".'
        )
    if evens:
        cursor.end_with("pad", in_turn=True)
    places = accelerator.device_placement if (given := variables.get("device_placement")) is None else given
    cuts_repeats = evens and partition.world_size == accelerator.num_processes
    return Prepared(accelerator.device if places else None, accelerator.non_blocking, cuts_repeats)


def _data_parallel_ranks(accelerator: Any) -> tuple[int, int]:
    """Neighbouring processes that split a model or a sequence get the same rows."""
    mesh = required(accelerator, "_prepare_device_mesh", "accelerate")()
    sharing = math.prod(mesh[name].size() for name in ("tp", "cp") if mesh and name in mesh.mesh_dim_names)
    return accelerator.process_index // sharing, accelerator.num_processes // sharing


def _share_of(batch_size: int | None, world_size: int) -> int:
    if batch_size is None or batch_size % world_size:
        raise InvalidArgumentError(
            f"With split_batches=True, batch_size must be a multiple of the {world_size} ranks, not {batch_size}."
        )
    return batch_size // world_size


def leave_splitting_to_it(cursor: Cursor) -> None:
    """Accelerate divides an iterable dataset among the ranks, whether or not it has been divided."""
    if not any(call_in(ACCELERATE, name).function for name in ("DataLoaderDispatcher", "IterableDatasetShard")):
        return
    if cursor.options.launch.is_auto:
        cursor.fix_ranks(0, 1)
    elif cursor.options.partition.world_size > 1:
        raise InvalidArgumentError(
            "Accelerate would divide this rank's rows among the ranks again, and most would be lost. Prepare "
            "snapshot.torch.DataLoader(ds, batch_size), or give the dataset to snapshot.transformers.Trainer."
        )


def is_skipping() -> bool:
    return call_in(ACCELERATE).function.partition(".")[0] == "skip_first_batches"


def stand_in(cursor: Cursor, loop: Callable[[], Iterator[Any]]) -> Any:
    """For `skip_first_batches`, which builds a stock DataLoader from a loader's parts: parts that relay its batches."""
    return data.DataLoader(_Relay(cursor, loop), batch_sampler=_BatchNumbers(cursor), collate_fn=_only)


class _BatchNumbers:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self.set_epoch = cursor, cursor.set_epoch  # transformers looks for it here

    def __len__(self) -> int:
        return self._cursor.batches()

    def __iter__(self) -> Iterator[Any]:
        """It may go past the end, where `_Relay` stops the loop."""
        loop = object()
        if _resumes(self._cursor) or self._cursor.feed.known_length() is None:
            return ([(loop, number)] for number in itertools.count())
        return ([(loop, number)] for number in range(len(self) + 1))


class _Relay(data.Dataset[Any]):
    def __init__(self, cursor: Cursor, loop: Callable[[], Iterator[Any]]) -> None:
        self._cursor, self._new_loop = cursor, loop
        self._loop: object = None
        self._batches: Iterator[Any] = iter(())

    def __len__(self) -> int:
        return self._cursor.feed.length()

    def __getitems__(self, indices: list[tuple[object, int]]) -> list[Any]:
        ((loop, number),) = indices
        if loop is not self._loop:
            # A loaded state has skipped them already, and is right on any number of ranks.
            if not _resumes(self._cursor):
                if number == self._cursor.batches_after(0):
                    raise StopIteration  # and one from an epoch's end is in the next epoch, which must not be skipped
                self._cursor.skip(number * self._cursor.options.partition.batch)
            self._loop, self._batches = loop, self._new_loop()
        return [next(self._batches)]


def _resumes(cursor: Cursor) -> bool:
    loop = cursor.next_loop()
    return bool(loop.start.position or loop.start.skipped)


def _only(batches: list[Any]) -> Any:
    return batches[0]
