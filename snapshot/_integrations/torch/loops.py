"""A DataLoader's loops, as whoever runs them needs them: a plain program, Lightning or Accelerate."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator
from typing import Any

from snapshot._arguments import whole_number
from snapshot._integrations.torch import on_accelerate, on_lightning
from snapshot._integrations.torch.workers import Workers
from snapshot._read.loading.epochs import Epochs
from snapshot._read.loading.schedule import Cursor
from snapshot._read.loading.steps import Steps
from snapshot._read.loading.windows import Waiting
from snapshot.errors import SnapshotError


class Loops:
    """It does not refer to its DataLoader, so that one that is dropped stops its persistent workers at once."""

    def __init__(self, epochs: Epochs, workers: Workers, has_default_remainder: bool) -> None:
        self.epochs, self._workers = epochs, workers
        self._pads_to_train = has_default_remainder and epochs.options.partition.remainder == "keep"
        self.prepared: on_accelerate.Prepared | None = None
        self._fit: on_lightning.Fit | None = None
        self._chosen: Cursor | None = None  # by `set_epoch` or a state, for the next loop
        self._is_restored = self._follows_a_look = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fit": None}

    def place(self) -> Cursor:
        return self._fit.place() if self._fit else self.epochs.cursor

    def set_epoch(self, epoch: int) -> None:
        cursor = self.epochs.cursor
        self.epochs.set_epoch(whole_number("epoch", epoch))
        if self.epochs.cursor is not cursor:
            self._choose()

    def set_samplers_epoch(self, epoch: int) -> None:
        """Lightning's number is not used: Fabric's starts from 0 in a resumed job, and see `Fit`."""
        if not on_lightning.is_calling():
            self.set_epoch(epoch)
        elif on_lightning.is_fabric_looping():
            self._start_fabrics_loop()
        elif self._fit:
            self._fit.start_again_if_early()

    def _start_fabrics_loop(self) -> None:
        """A look, perhaps on one rank alone, starts no epoch. But loops of one batch each must get on."""
        epochs, followed_a_look = self.epochs, self._follows_a_look
        self._follows_a_look = epochs.look() is not None
        if followed_a_look or not self._follows_a_look:
            epochs.cursor = epochs.start_after(epochs.cursor, on_lightning.after_break(epochs))

    def state_dict(self) -> dict[str, Any]:
        place = self.prepared.place_to_save(self.epochs) if self.prepared else self.place()
        return self.epochs.schedule.state(place)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._fit_to(on_lightning.calling_trainer())
        self.epochs.restore(state)
        self._is_restored = True
        self._choose()

    def _choose(self) -> None:
        self._chosen = self.epochs.cursor
        if self._fit:
            self._fit.choose(self._chosen)

    def length(self) -> int:
        trainer = self._fit_to(on_lightning.calling_trainer())
        return on_lightning.length_for(self.epochs, trainer) if trainer else self.epochs.batches()

    def _fit_to(self, trainer: Any) -> Any:
        if trainer:
            on_lightning.take_ranks(self.epochs, trainer)
            if self._pads_to_train:  # or a rank that has one batch more would wait for the others' gradients
                remainder = "pad" if trainer.training else "keep"
                self.epochs.change(partition=dataclasses.replace(self.epochs.options.partition, remainder=remainder))
        return trainer

    def new(self, owner: object = None, numbers: list[list[int]] | None = None) -> Iterator[Any]:
        """`numbers` gets those of each batch's rows."""
        epochs, trainer = self.epochs, self._fit_to(on_lightning.calling_trainer())
        if trainer and on_lightning.is_fetching():
            if trainer.training:
                try:
                    return self._fit_of(trainer, owner).loop(trainer)
                except SnapshotError as error:  # raised here, it would be hidden by one of Lightning's teardown
                    return _raising(error)
            if epochs.options.after_break == "restart" and not self._chosen:
                epochs.cursor = epochs.start_of(0)  # so each evaluation has the same rows, even a capped one
        self._chosen, self._is_restored = None, False
        cursor = epochs.begin()
        read = epochs.steps(cursor)
        if numbers is not None:
            read = _noting_numbers(read, epochs.options.partition.batch, numbers)
        runs = self._workers.runs(read, cursor.epoch)
        return self.prepared.loop(epochs, cursor, runs) if self.prepared else epochs.deliver(cursor, runs)

    def _fit_of(self, trainer: Any, owner: object) -> on_lightning.Fit:
        if not self._is_restored and (state := on_lightning.state_left_out(trainer, owner)):
            self.load_state_dict(state)
        if self._is_restored:
            on_lightning.recount_batches(self.epochs, trainer)
        if self._fit is None or not self._fit.is_of(trainer) or self._fit.awaits_a_checkpoint(trainer):
            if not self._chosen:
                on_lightning.check_can_start_afresh(self.epochs, trainer)
            self._fit = on_lightning.Fit(self.epochs, self._workers, trainer)
            if self._chosen:
                self._fit.choose(self.epochs.cursor)
        self._chosen, self._is_restored = None, False
        return self._fit


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


def _noting_numbers(read: Generator[Steps | Waiting], size: int, noted: list[list[int]]) -> Generator[Steps | Waiting]:
    noted.clear()
    with contextlib.closing(read):
        for steps in read:
            if isinstance(steps, Steps):
                noted += [steps.numbers[at : at + size].tolist() for at in range(0, len(steps.numbers), size)]
            yield steps
