"""PyTorch's side of the loader: a `DataLoader` that needs no set-up, and an `IterableDataset` for any other."""

import dataclasses
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from snapshot._api.dataset import Dataset
from snapshot._api.loader import Loader, epochs_of
from snapshot._arguments import missing_extra, whole_number
from snapshot._load.epochs import Runs
from snapshot._load.formats import Formatter
from snapshot._load.schedule import Cursor
from snapshot._load.serialized import SerializedStep, StepSerializer
from snapshot._order.randomness import key_of
from snapshot._order.state import Shuffle
from snapshot.errors import InvalidArgumentError, StateMismatchError

try:
    import torch
    from torch.utils import data
except ImportError as error:
    raise missing_extra("torch", "snapshot.torch") from error

__all__ = ["DataLoader", "IterableDataset"]


class DataLoader(data.DataLoader[Any]):
    """Finds its rank, advances its epoch with each loop, and has a state.

    The rows are read once, in this process; the workers run `map` and collate. The arguments after `in_order` are
    those of `Dataset.loader`.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = 1,
        shuffle: Shuffle | None = None,
        sampler: None = None,
        batch_sampler: None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int = 0,
        rank: Any = None,
        world_size: int | None = None,
        remainder: str | None = None,
        format: str = "torch",
        shuffle_bytes: int | str = "256MiB",
        map: Callable[..., Any] | None = None,
        threads: int = 0,
        contiguous: bool = False,
        after_break: str = "restart",
        pad: Any = None,
        pad_multiple: int = 1,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise InvalidArgumentError(f"dataset must come from snapshot.load, not be a {type(dataset).__name__}.")
        if sampler is not None or batch_sampler is not None or not in_order:
            raise InvalidArgumentError(
                "This DataLoader keeps an order of its own, so it takes no sampler, batch_sampler or in_order=False. "
                "Use shuffle and rank, or give the dataset to torch.utils.data.DataLoader. Under Lightning, pass "
                "use_distributed_sampler=False to the Trainer."
            )
        if drop_last and remainder not in (None, "drop"):
            raise InvalidArgumentError(f"drop_last=True means remainder='drop', not {remainder!r}. Give only one.")
        if collate_fn and pad is not None:
            raise InvalidArgumentError("collate_fn makes the batch, so pad has none to pad. Give only one.")
        if whole_number("num_workers", num_workers) and threads:
            raise InvalidArgumentError("map runs either on num_workers processes or on threads. Give only one.")
        self._loader = loader = dataset.loader(
            batch_size,
            shuffle=False if shuffle is None else shuffle,
            seed=seed,
            rank="auto" if rank is None and world_size is None else rank,
            world_size=world_size,
            remainder="drop" if drop_last else remainder,
            format=format,
            shuffle_bytes=shuffle_bytes,
            map=map,
            threads=threads,
            contiguous=contiguous,
            after_break=after_break,
            pad=pad,
            pad_multiple=pad_multiple,
        )
        self._epochs = epochs = epochs_of(loader)
        formatter = dataclasses.replace(epochs.options.formatter, collate=collate_fn)
        epochs.schedule.options = dataclasses.replace(epochs.options, formatter=formatter)
        options: dict[str, Any] = {
            "num_workers": num_workers,
            "pin_memory": pin_memory,
            "timeout": timeout,
            "worker_init_fn": worker_init_fn,
            "multiprocessing_context": multiprocessing_context,
            "prefetch_factor": prefetch_factor,
            "persistent_workers": persistent_workers,
            "pin_memory_device": pin_memory_device,
        }
        rows: Any = dataset
        super().__init__(rows, batch_size, collate_fn=collate_fn, drop_last=drop_last, generator=generator, **options)
        self._key = key_of(seed, epochs.options.partition.rank, generator.initial_seed() if generator else "")
        self._tasks = _Tasks()
        work = _Work(formatter, self._key)
        self._workers = data.DataLoader(work, None, sampler=self._tasks, collate_fn=_unchanged, **options)

    @property
    def epoch(self) -> int:
        return self._loader.epoch

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loader.load_state_dict(state)

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        loader, epochs = self._loader, self._epochs
        if not self.num_workers:
            if not self.pin_memory:
                return iter(loader)
            pinning = data.DataLoader(_Work(epochs.options.formatter, 0), None, sampler=loader, collate_fn=_unchanged)
            pinning.pin_memory, pinning.pin_memory_device = True, self.pin_memory_device
            return iter(pinning)
        cursor = epochs.begin()
        return epochs.deliver(cursor, self._from_workers(cursor))

    def _from_workers(self, cursor: Cursor) -> Runs:
        partition = self._epochs.options.partition
        serializer = StepSerializer(self._epochs.steps(cursor), partition.batch, partition.step, cursor.epoch)
        self._tasks.current = serializer
        self._workers.generator = torch.Generator().manual_seed(key_of(self._key, cursor.epoch))
        results = iter(self._workers)
        try:
            for result in results:
                if result is not None:
                    serializer.due -= 1
                    yield iter([result])
                    if self.persistent_workers and self._tasks.current is not serializer:
                        raise RuntimeError("A newer loop has taken over this DataLoader's persistent workers.")
        finally:
            serializer.close()
            if not self.persistent_workers:  # a traceback may keep `results` alive, and with it the workers
                results._shutdown_workers()  # type: ignore[attr-defined]
        if serializer.due:  # torch raises a worker's error again here, where this one passes for the end
            raise RuntimeError("map or collate_fn raised StopIteration in a worker.")
        if serializer.error:
            raise serializer.error


class _Tasks:
    """The sampler of the stock DataLoader that runs the workers. It hands them rows where others hand out numbers."""

    current: Iterable[SerializedStep | None] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Tasks, ()


class _Work(data.Dataset[Any]):
    def __init__(self, formatter: Formatter, key: int) -> None:
        self._formatter, self._key = formatter, key

    def __getitem__(self, step: Any) -> Any:
        if not isinstance(step, SerializedStep):
            return step
        # A seed for each batch: a resumed run then draws what an undisturbed one would, with any number of workers.
        key = key_of(self._key, step.origin.epoch, step.end)
        random.seed(key_of(key, "random"))
        np.random.seed(divmod(key_of(key, "numpy"), 1 << 32))
        torch.default_generator.manual_seed(key_of(key, "torch"))
        return step.end, step.open(self._formatter)


def _unchanged(result: Any) -> Any:
    return result


class IterableDataset(data.IterableDataset[Any]):
    """A loader's batches, for a stock or stateful DataLoader with `batch_size=None`. Its workers take turns by step."""

    def __init__(self, loader: Loader) -> None:
        if not isinstance(loader, Loader):
            raise InvalidArgumentError(f"IterableDataset wraps ds.loader(...), not a {type(loader).__name__}.")
        self._loader = loader
        self._epochs_set = 0
        self._shared = torch.zeros(2, dtype=torch.int64).share_memory_()  # that count, and the last of them

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shared.share_memory_()  # a plain pickle or copy has made it private

    def set_epoch(self, epoch: int) -> None:
        """Call it before each loop: this process cannot see the workers reach an epoch's end."""
        self._loader.set_epoch(epoch)
        self._epochs_set += 1
        self._shared.copy_(torch.tensor([self._epochs_set, epoch]))

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        epochs_set, epoch = self._shared.tolist()
        if epochs_set > self._epochs_set:  # this is a persistent worker's copy
            self._loader.set_epoch(epoch)
        return _Loop(self._loader)


class _Loop(Iterator[Any]):
    """One process's steps of one epoch. torchdata's StatefulDataLoader saves and restores its state."""

    def __init__(self, loader: Loader) -> None:
        self._epochs, self._worker = epochs_of(loader), data.get_worker_info()
        self._items: Iterator[Any] | None = None
        self._cursor = self._epochs.next_start()
        self._stride = self._worker.num_workers if self._worker else 1
        if self._worker and self._worker.id:
            self._cursor.position += self._worker.id * self._epochs.options.partition.step
            self._cursor.skipped = 0

    def __next__(self) -> Any:
        epochs, stride = self._epochs, self._stride
        if self._items is None:
            # Workers cannot tell whether the others reach the end too, so none of them advances the epoch.
            if self._worker is None:
                epochs.cursor = self._cursor
            self._items = epochs.deliver(self._cursor, epochs.items(self._cursor, stride))
        return next(self._items)

    def state_dict(self) -> dict[str, Any]:
        return {**self._epochs.schedule.state(self._cursor), "turns": self._turns()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("turns") != self._turns():
            raise StateMismatchError(
                f"This state is for {state.get('turns')}, but now there is {self._turns()}. Keep num_workers and the "
                "global batch, or use snapshot.torch.DataLoader, whose state allows both to change."
            )
        self._cursor, self._items = self._epochs.schedule.restore(state).cursor, None

    def _turns(self) -> str:
        step = self._epochs.options.partition.step
        return "one reader" if self._stride == 1 else f"a turn of {self._stride} workers, {step} rows apart"
