"""A loader under Lightning's Trainer or Fabric."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator
from types import FrameType
from typing import Any

from snapshot._integrations.torch.workers import Workers
from snapshot._read.loading.callers import LIGHTNING, caller, frames_in, is_a, method_call, required, unsupported
from snapshot._read.loading.epochs import Epochs
from snapshot._read.loading.schedule import Cursor
from snapshot.errors import InvalidArgumentError


def calling_trainer() -> Any:
    """The Trainer that is asking for data; not one whose hook is running a loop of the user's own."""
    if not (is_fetching() or _is_setting_up_data()):
        return None
    return caller("Trainer", *LIGHTNING)


def _is_setting_up_data() -> bool:
    frame = method_call("_Loop", *LIGHTNING)
    return frame is not None and frame.f_code.co_name == "setup_data"


def calling_fabric() -> Any:
    frame = method_call("Fabric", *LIGHTNING)
    return frame.f_locals["self"] if frame and "dataloader" in frame.f_code.co_name else None


def is_calling() -> bool:
    """Whether it is Lightning that sets a sampler's epoch."""
    frame = next(frames_in(*LIGHTNING), None)
    return frame is not None and frame.f_code.co_name == "_set_sampler_epoch"


def is_fabric_looping() -> bool:
    return caller("_FabricDataLoader", *LIGHTNING) is not None


def take_ranks(epochs: Epochs, runner: Any) -> None:
    """Those of a Trainer's or Fabric's strategy, in which the ranks of one model-parallel group count as one."""
    ranks = getattr(runner.strategy, "distributed_sampler_kwargs", None)
    if ranks and epochs.options.is_auto_ranked:
        epochs.fix_ranks(ranks["rank"], ranks["num_replicas"])


def after_break(epochs: Epochs) -> str:
    """Lightning's epochs differ even when it cuts them short. A mixture goes on, as its stages count from its start."""
    if epochs.options.after_break != "restart":
        return epochs.options.after_break
    return "continue" if epochs.schedule.stays_at_the_end else "next"


def length_for(epochs: Epochs, trainer: Any) -> int:
    batches, partition = epochs.batches(), epochs.options.partition
    if trainer.predicting:
        return max(batches, 1)  # Lightning refuses a rank with none, but here no rank waits for another
    allows_none = any(
        getattr(owner, "allow_zero_length_dataloader_with_multiple_devices", False)
        for owner in (trainer.lightning_module, trainer.datamodule)
    )
    rows = epochs.schedule.length()
    if partition.remainder == "keep" and 0 < rows < partition.world_size and not allows_none:
        raise InvalidArgumentError(
            f"There are more ranks ({partition.world_size}) than rows ({rows}), and Lightning needs a batch on each. "
            'Pass remainder="mask" to the DataLoader, and count only the rows where batch["valid"] is true.'
        )
    return batches


class Fit:
    """A loader's place in `Trainer.fit`, which is after the last batch that has been trained on.

    That is not always the last that was handed over: without a length, Lightning fetches one ahead. The loader
    counts its own epochs, as Lightning's number comes after the loop has begun, and one of several loaders may cycle.
    """

    def __init__(self, epochs: Epochs, workers: Workers, trainer: Any) -> None:
        self._epochs, self._workers = epochs, workers
        self._progress = required(trainer, "fit_loop.epoch_loop.batch_progress", "lightning")
        self._cursor = epochs.start_of(0 if trainer.overfit_batches else trainer.current_epoch)
        self._is_overfitting = bool(trainer.overfit_batches)
        self._chosen: Cursor | None = None
        self._has_seen_the_checkpoint = False
        self._trained_before = self._progress.total.processed  # this epoch of Lightning's
        self._fetches, self._last_fetch = 0, -1
        self._before: dict[int, Cursor] = {}  # each of its newest fetches

    def is_of(self, trainer: Any) -> bool:
        return self._progress is trainer.fit_loop.epoch_loop.batch_progress

    def start_again_if_early(self) -> None:
        """`estimated_stepping_batches` has Lightning begin its loops before it restores a checkpoint, and keep them."""
        trainer = caller("Trainer", *LIGHTNING)
        if trainer and trainer.training and self.is_of(trainer) and self.awaits_a_checkpoint(trainer):
            iter(required(trainer, "fit_loop._data_fetcher", "lightning"))

    def awaits_a_checkpoint(self, trainer: Any) -> bool:
        return _is_resuming(trainer) and not self._has_seen_the_checkpoint

    def choose(self, start: Cursor) -> None:
        """Where the next loop starts, or the one that has been made but has given nothing."""
        self._chosen = dataclasses.replace(start)

    def place(self) -> Cursor:
        if self._chosen:
            return self._chosen
        trained = self._progress.total.processed - self._trained_before
        cursor = self._before.get(trained, self._cursor)
        is_cut_short = (
            trained and _has_trained_on_the_last_batch(self._progress) and after_break(self._epochs) == "next"
        )
        return self._epochs.start_after(cursor, "next") if is_cut_short else cursor

    def loop(self, trainer: Any) -> Iterator[Any]:
        fetcher, epochs = _fetchers_call().f_locals["self"], self._epochs
        if is_cycling():
            self._cursor = epochs.start_after(self._cursor, "next")
            return self._batches(fetcher)
        self._has_seen_the_checkpoint = _is_resuming(trainer)
        was_trained_on = self._progress.total.processed > self._trained_before
        self._cursor = epochs.start_after(self.place(), after_break(epochs) if was_trained_on else "continue")
        if self._is_overfitting:
            self._cursor = epochs.start_of(0)
        self._trained_before, self._fetches, self._last_fetch, self._before = self._progress.total.processed, 0, -1, {}
        return iter(()) if self._had_run_out(trainer) else self._batches(fetcher)

    def _had_run_out(self, trainer: Any) -> bool:
        """With "max_size", a shorter loader sits out the rest of an epoch, though its state is at the next one."""
        if not trainer.fit_loop.restarting or self._progress.is_last_batch or self._cursor.resumes:
            return False
        batches = self._epochs.batches_after(self._cursor)
        is_past = batches is not None and self._progress.current.processed >= batches
        return is_past and required(_combined(), "_mode", "lightning") == "max_size"

    def _batches(self, fetcher: Any) -> Generator[Any]:
        epochs = self._epochs
        epochs.cursor = cursor = self._cursor = self._chosen or self._cursor
        self._chosen = None
        self._note_fetch(fetcher)
        with contextlib.closing(epochs.deliver(cursor, self._workers.runs(epochs.steps(cursor), cursor.epoch))) as read:
            for batch in read:
                yield batch
                self._note_fetch(fetcher)
        cursor.resumes = False  # a state from an epoch's end gave no batch

    def _note_fetch(self, fetcher: Any) -> None:
        # With `dataloader_iter`, a step takes as many batches as it likes, and none is fetched ahead.
        if is_a(fetcher, "_DataLoaderIterDataFetcher") or required(fetcher, "fetched", "lightning") == self._last_fetch:
            return
        self._before[self._fetches] = dataclasses.replace(self._cursor)
        self._before.pop(self._fetches - 2, None)
        self._fetches, self._last_fetch = self._fetches + 1, fetcher.fetched


def _fetchers_call() -> FrameType:
    frame = method_call("_DataFetcher", *LIGHTNING)
    if frame is None:
        raise unsupported("lightning", "_DataFetcher")
    return frame


def is_cycling() -> bool:
    """Whether a new loop is asked for because the loader has run out before a longer one."""
    return _fetchers_call().f_code.co_name != "__iter__"


def _is_resuming(trainer: Any) -> bool:
    return bool(required(trainer, "fit_loop.is_resuming", "lightning"))


def _has_trained_on_the_last_batch(progress: Any) -> bool:
    """`is_last_batch` is set before the step, which may fail."""
    return bool(progress.is_last_batch and progress.current.processed >= progress.current.ready)


def state_left_out(trainer: Any, loader: object) -> dict[str, Any] | None:
    """Lightning stores a loader's state in every checkpoint, but does not load that of an epoch's end."""
    states = required(trainer, "fit_loop._combined_loader_states_to_load", "lightning")
    if not states or not _is_resuming(trainer) or is_cycling():
        return None
    stateful = [each for each in _combined().flattened if hasattr(each, "load_state_dict")]
    if len(stateful) != len(states):
        raise InvalidArgumentError(
            f"The checkpoint has the states of {len(states)} loaders, but there are {len(stateful)}. Resume with the "
            "loaders that it was saved with, or load only the model's weights."
        )
    return next((state for each, state in zip(stateful, states, strict=True) if each is loader), None)


def recount_batches(epochs: Epochs, trainer: Any) -> None:
    """Lightning ends an epoch by its count of batches, which is off if the global batch has changed on a resume."""
    left, progress = epochs.batches_after(epochs.cursor), trainer.fit_loop.epoch_loop.batch_progress
    progress.is_last_batch = _has_trained_on_the_last_batch(progress)  # or it would skip the step that failed
    counted = required(trainer, "fit_loop.epoch_progress.current", "lightning")
    is_between_steps = progress.current.completed == progress.current.ready  # else Lightning is yet to count one
    if progress.is_last_batch and is_between_steps and counted.processed == counted.ready:
        progress.reset_on_run()  # with `max_steps` it keeps the last epoch's count, and ends the next after one batch
    if left is None or not trainer.fit_loop.restarting or _combined().limits != [whole := epochs.batches()]:
        return
    if progress.is_last_batch or epochs.cursor.resumes:
        more = (whole if progress.is_last_batch else whole - left) - progress.current.processed
        for count in ("ready", "started", "processed", "completed"):
            setattr(progress.current, count, getattr(progress.current, count) + more)


def check_can_start_afresh(epochs: Epochs, trainer: Any) -> None:
    is_capped = isinstance(trainer.limit_train_batches, int) or trainer.limit_train_batches < 1
    reloads = trainer.reload_dataloaders_every_n_epochs and trainer.current_epoch
    if reloads and is_capped and after_break(epochs) == "continue":
        raise InvalidArgumentError(
            "This loader goes on from where the last epoch stopped, but reload_dataloaders_every_n_epochs has put a "
            "new one in its place. Make it once, in setup(), and return that from train_dataloader()."
        )


def is_fetching() -> bool:
    return _combined() is not None


def _combined() -> Any:
    return caller("CombinedLoader", *LIGHTNING)
