"""The loader inside a DataLoader, as whoever runs its loops needs it: a plain program, Lightning or Accelerate."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from snapshot._integrations.callers import LIGHTNING, call_in
from snapshot._integrations.torch import on_accelerate, on_lightning
from snapshot._integrations.torch.workers import Workers
from snapshot._read.cursor import Cursor, Loop
from snapshot._read.feed import Place
from snapshot._read.fetch.executor import Batches, Execution
from snapshot._read.fetch.mapping import Runs
from snapshot._read.loader import BaseLoader
from snapshot._read.mixture import counts_of
from snapshot.errors import SnapshotError


class DrivenLoader(BaseLoader):
    """It does not refer to its DataLoader, so that one that is dropped stops its persistent workers at once."""

    def __init__(self, cursor: Cursor, workers: Workers, has_default_remainder: bool) -> None:
        self._cursor, self._workers = cursor, workers
        self._pads_to_train = has_default_remainder and cursor.options.partition.remainder == "keep"
        self.prepared: on_accelerate.Prepared | None = None
        self._fit: on_lightning.Fit | None = None
        self._is_restored = self._follows_a_look = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fit": None}

    def _trained(self) -> Loop:
        return self._fit.trained() if self._fit else self._cursor.loop

    def counts(self) -> dict[str, int]:
        return counts_of(self._cursor, self._trained())

    def set_samplers_epoch(self, epoch: int) -> None:
        """Lightning's number is not used: Fabric's starts from 0 in a resumed job, and see `Fit`."""
        cursor = self._cursor
        if call_in(LIGHTNING).function != "_set_sampler_epoch":
            self.set_epoch(epoch)
        elif call_in(LIGHTNING, "_FabricDataLoader").function:
            # A look, perhaps on one rank, starts no epoch; but a second one does.
            followed_a_look, self._follows_a_look = self._follows_a_look, cursor.loop.has_one_batch
            if not cursor.loop.is_open and (followed_a_look or not self._follows_a_look):
                cursor.go_to(cursor.loop_after(cursor.loop, on_lightning.after_break(cursor)))
        elif self._fit:
            self._fit.start_again_if_early()

    def state_dict(self) -> dict[str, Any]:
        return self._cursor.state(self.prepared.to_save(self._cursor) if self.prepared else self._trained())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer = self._lightning()
        if not trainer or not on_lightning.starts_a_new_loader(self._cursor, trainer):
            self._cursor.restore(state)
        self._is_restored = True

    def __len__(self) -> int:
        trainer = self._lightning()
        if self._cursor.options.has_a_budget and (trainer or call_in(("transformers",), "Trainer").function):
            # They ask once, and would cut a later epoch short.
            raise TypeError("With batch_budget, each epoch has another number of batches.")
        return on_lightning.length_for(self._cursor, trainer) if trainer else self._cursor.batches()

    def _lightning(self) -> Any:
        """Fit the loader to the Trainer that is asking for data, if one is."""
        trainer = on_lightning.asking_trainer(self._cursor)
        if trainer and self._pads_to_train:  # or a rank that has one batch more would wait for the others' gradients
            self._cursor.end_with("pad" if trainer.training else "keep")
        return trainer

    def new_loop(self, owner: object = None, numbers: list[list[int]] | None = None) -> Iterator[Any]:
        """`numbers` gets those of each batch's rows."""
        cursor, read = self._cursor, functools.partial(self._runs, numbers)
        is_lightnings = (trainer := self._lightning()) and on_lightning.fetching()
        if is_lightnings and trainer.training:
            try:
                return self._fit_of(trainer, owner).loop(trainer, read)
            except SnapshotError as error:  # raised here, it would be hidden by one of Lightning's teardown
                return _raising(error)
        self._fit, self._is_restored = self._fit if self._fit and self._fit.is_running() else None, False
        restarts = is_lightnings and cursor.options.after_break in (None, "restart") and not cursor.is_moved()
        if self._fit or restarts:  # each evaluation has the same rows, even a capped one, and moves no fit
            cursor = cursor.fork(Loop(Place(0)))
        run = functools.partial(self.prepared.loop, cursor) if self.prepared else cursor.run
        return cursor.going_on(functools.partial(run, read))

    def _runs(self, numbers: list[list[int]] | None, cursor: Cursor, place: Place) -> Runs:
        execution = cursor.execute(place) if numbers is None else _noting_numbers(cursor.execute(place), numbers)
        return self._workers.runs(execution, cursor.options, place.epoch)

    def _fit_of(self, trainer: Any, owner: object) -> on_lightning.Fit:
        if not self._is_restored and (state := on_lightning.state_left_out(trainer, owner)):
            self.load_state_dict(state)
        if self._is_restored:
            on_lightning.recount(self._cursor, trainer)
        if self._fit is None or not self._fit.is_of(trainer) or self._fit.awaits_a_checkpoint(trainer):
            self._fit = on_lightning.Fit(self._cursor, trainer)
        self._is_restored = False
        return self._fit


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


def _noting_numbers(execution: Execution, noted: list[list[int]]) -> Execution:
    noted.clear()
    with contextlib.closing(execution):
        for each in execution:
            if isinstance(each, Batches):
                noted += [each.picks.numbers[start:stop].tolist() for start, stop in itertools.pairwise(each.edges)]
            yield each
