"""A loader as the dataset of another DataLoader."""

import functools
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch.utils import data

from snapshot._integrations.torch import on_accelerate, on_lightning
from snapshot._read.cursor import Cursor, Loop
from snapshot._read.loader import Loader, cursor_of
from snapshot.errors import InvalidArgumentError, StateMismatchError


class IterableDataset(data.IterableDataset[Any]):
    """A loader's batches, for a stock or stateful DataLoader with `batch_size=None`. Its workers take turns by step."""

    def __init__(self, loader: Loader) -> None:
        if not isinstance(loader, Loader):
            raise InvalidArgumentError(f"IterableDataset wraps ds.loader(...), not a {type(loader).__name__}.")
        self._loader, self._cursor = loader, cursor_of(loader)
        self._first_lightning_epoch: int | None = None
        self._epochs_set = 0
        self._shared = torch.zeros(2, dtype=torch.int64).share_memory_()  # that count, and the last of them

    def __getstate__(self) -> dict[str, Any]:
        self._cursor.find_ranks()  # a spawned worker has no process group to ask
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shared.share_memory_()  # a plain pickle or copy has made it private

    def set_epoch(self, epoch: int) -> None:
        """Call it before each loop: this process cannot see the workers reach an epoch's end."""
        on_accelerate.leave_splitting_to_it(self._cursor)
        self._loader.set_epoch(epoch)
        self._cursor.check_ranks()  # which workers cannot
        self._epochs_set += 1
        self._shared.copy_(torch.tensor([self._epochs_set, epoch]))

    def __len__(self) -> int:
        on_accelerate.leave_splitting_to_it(self._cursor)
        if trainer := on_lightning.asking_trainer(self._cursor):
            self._follow(trainer)
        return len(self._loader)

    def _follow(self, trainer: Any) -> None:
        """Lightning asks for the length in each epoch, but tells a dataset nothing of epochs."""
        if not trainer.training or trainer.overfit_batches or not self._cursor.options.shuffle or self._epochs_set:
            return
        if self._first_lightning_epoch is None:
            self._first_lightning_epoch = trainer.current_epoch
        if trainer.current_epoch > self._first_lightning_epoch and not self._cursor.epoch:
            raise InvalidArgumentError(
                "Lightning does not call IterableDataset.set_epoch, so each epoch would repeat the first. Give it "
                "snapshot.torch.DataLoader(ds, batch_size, shuffle=True)."
            )

    def __iter__(self) -> Iterator[Any]:
        epochs_set, epoch = self._shared.tolist()
        if epochs_set > self._epochs_set:  # this is a persistent worker's copy
            self._loader.set_epoch(epoch)
        return _Turns(self._cursor)


class _Turns(Iterator[Any]):
    """One process's steps of one epoch. torchdata's StatefulDataLoader saves and restores its state."""

    def __init__(self, cursor: Cursor) -> None:
        cursor.find_ranks()
        self._loop, worker = cursor.next_loop(), data.get_worker_info()
        self._stride = worker.num_workers if worker else 1
        if worker and worker.id:
            position = self._loop.start.position + worker.id * cursor.options.partition.step
            self._loop = Loop(self._loop.start._replace(position=position, skipped=0))
        # Workers cannot tell whether the others reach the end too, so none of them advances the epoch.
        self._cursor = cursor.fork(self._loop) if worker else cursor
        self._items: Iterator[Any] | None = None

    def __next__(self) -> Any:
        if self._items is None:
            self._items = self._cursor.going_on(self._begin)
        return next(self._items)

    def _begin(self, loop: Loop | None) -> Generator[Any]:
        self._loop = loop or self._loop
        return self._cursor.run(functools.partial(Cursor.read, stride=self._stride), self._loop)

    def state_dict(self) -> dict[str, Any]:
        return {**self._cursor.state(self._loop), "turns": self._turns()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("turns") != self._turns():
            raise StateMismatchError(
                f"This state is for {state.get('turns')}, but now there is {self._turns()}. Keep num_workers and the "
                "global batch, or use snapshot.torch.DataLoader, whose state allows both to change."
            )
        # torchdata drops this iterator if the state is from after its loop, so the loader's own cursor must not move.
        restored = self._cursor.fork(self._loop)
        restored.restore(state, may_pass_the_end=False, stride=self._stride)
        self._cursor.feed, self._loop, self._items = restored.feed, restored.loop, None

    def _turns(self) -> str:
        step = self._cursor.options.partition.step
        return "one reader" if self._stride == 1 else f"a turn of {self._stride} workers, {step} rows apart"
