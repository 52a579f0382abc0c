"""A loader as the dataset of another DataLoader."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import data

from snapshot._integrations.torch import on_accelerate, on_lightning
from snapshot._read.loader import Loader, epochs_of
from snapshot.errors import InvalidArgumentError, StateMismatchError


class IterableDataset(data.IterableDataset[Any]):
    """A loader's batches, for a stock or stateful DataLoader with `batch_size=None`. Its workers take turns by step."""

    def __init__(self, loader: Loader) -> None:
        if not isinstance(loader, Loader):
            raise InvalidArgumentError(f"IterableDataset wraps ds.loader(...), not a {type(loader).__name__}.")
        self._loader, self._epochs = loader, epochs_of(loader)
        self._first_lightning_epoch: int | None = None
        self._epochs_set = 0
        self._shared = torch.zeros(2, dtype=torch.int64).share_memory_()  # that count, and the last of them

    def __getstate__(self) -> dict[str, Any]:
        self._epochs.find_ranks()  # a spawned worker has no process group to ask
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shared.share_memory_()  # a plain pickle or copy has made it private

    def set_epoch(self, epoch: int) -> None:
        """Call it before each loop: this process cannot see the workers reach an epoch's end."""
        on_accelerate.leave_splitting_to_it(self._epochs)
        self._loader.set_epoch(epoch)
        self._epochs_set += 1
        self._shared.copy_(torch.tensor([self._epochs_set, epoch]))

    def __len__(self) -> int:
        on_accelerate.leave_splitting_to_it(self._epochs)
        if trainer := on_lightning.calling_trainer():
            self._follow(trainer)
        return len(self._loader)

    def _follow(self, trainer: Any) -> None:
        """Lightning asks for the length in each epoch, but tells a dataset nothing of epochs."""
        on_lightning.take_ranks(self._epochs, trainer)
        if not trainer.training or trainer.overfit_batches or not self._epochs.options.shuffle or self._epochs_set:
            return
        if self._first_lightning_epoch is None:
            self._first_lightning_epoch = trainer.current_epoch
        if trainer.current_epoch > self._first_lightning_epoch and not self._epochs.epoch:
            raise InvalidArgumentError(
                "Lightning does not call IterableDataset.set_epoch, so each epoch would repeat the first. Give it "
                "snapshot.torch.DataLoader(ds, batch_size, shuffle=True)."
            )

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
        self._epochs.find_ranks()
        self._cursor = self._epochs.next_start()
        self._stride = self._worker.num_workers if self._worker else 1
        if self._worker and self._worker.id:
            self._cursor.position += self._worker.id * self._epochs.options.partition.step
            self._cursor.skipped = 0

    def __next__(self) -> Any:
        epochs, cursor, stride = self._epochs, self._cursor, self._stride
        if self._items is None:
            # Workers cannot tell whether the others reach the end too, so none of them advances the epoch.
            if self._worker is None:
                epochs.cursor = cursor
            self._items = epochs.deliver(cursor, epochs.items(epochs.steps(cursor, stride), cursor.epoch, stride))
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
