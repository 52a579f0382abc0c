"""A loader under Lightning's Trainer or Fabric."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

from snapshot._integrations.callers import LIGHTNING, call_in, is_a, required
from snapshot._read.cursor import Cursor, Loop, Read
from snapshot._read.feed import Place
from snapshot.errors import InvalidArgumentError


def asking_trainer(cursor: Cursor) -> Any:
    """The Trainer that is asking for data, whose ranks the cursor takes; not one whose hook runs a loop of its own."""
    is_asking = fetching() or call_in(LIGHTNING, "_Loop").function.endswith(".setup_data")
    if trainer := call_in(LIGHTNING, "Trainer").owner if is_asking else None:
        _take_ranks(cursor, trainer)
    return trainer


def fetching() -> str:
    """What a Trainer is doing with its loaders: "__iter__" as it begins them, and "__next__" if one has run out."""
    (function, loaders, _), trainer = call_in(LIGHTNING, "CombinedLoader"), call_in(LIGHTNING, "Trainer").owner
    is_the_trainers = function and trainer and (not trainer.training or loaders is _loaders(trainer))
    return function.rpartition(".")[2] if is_the_trainers else ""


def follow_fabric(cursor: Cursor) -> None:
    """If it is setting up the loader."""
    function, fabric, _ = call_in(LIGHTNING, "Fabric")
    if "dataloader" in function:
        _take_ranks(cursor, fabric)


def _take_ranks(cursor: Cursor, runner: Any) -> None:
    """Those of a Trainer's or Fabric's strategy, in which the ranks of one model-parallel group count as one."""
    ranks = getattr(runner.strategy, "distributed_sampler_kwargs", None)
    if ranks and cursor.options.launch.is_auto:
        cursor.fix_ranks(ranks["rank"], ranks["num_replicas"])


def after_break(cursor: Cursor) -> str:
    """Lightning's epochs differ even when it cuts them short. A mixture goes on, as its stages count from its start."""
    if cursor.options.after_break in ("next", "continue"):
        return cursor.options.after_break
    return "continue" if cursor.feed.is_mixed else "next"


def length_for(cursor: Cursor, trainer: Any) -> int:
    batches, partition = cursor.batches(), cursor.options.partition
    if trainer.predicting:
        return max(batches, 1)  # Lightning refuses a rank with none, but here no rank waits for another
    allows_none = any(
        getattr(owner, "allow_zero_length_dataloader_with_multiple_devices", False)
        for owner in (trainer.lightning_module, trainer.datamodule)
    )
    rows = cursor.feed.length()
    if partition.remainder == "keep" and 0 < rows < partition.world_size and not allows_none:
        raise InvalidArgumentError(
            f"There are more ranks ({partition.world_size}) than rows ({rows}), and Lightning needs a batch on each. "
            'Pass remainder="mask" to the DataLoader, and count only the rows where batch["valid"] is true.'
        )
    return batches


class Fit:
    """Moves a cursor through `Trainer.fit`.

    The loader counts its own epochs: Lightning's number comes after the loop has begun, and one of several may cycle.
    """

    def __init__(self, cursor: Cursor, trainer: Any) -> None:
        self._cursor, self._state = cursor, trainer.state
        self._progress = required(trainer, "fit_loop.epoch_loop.batch_progress", "lightning")
        self._has_seen_the_checkpoint = False
        self._trained_before = self._progress.total.processed  # this epoch of Lightning's
        self._fetches, self._last_fetch = 0, -1
        if not cursor.is_moved() and trainer.current_epoch and _must_go_on_across_reloads(cursor, trainer):
            raise InvalidArgumentError(
                "This loader goes on from where the last epoch stopped, but reload_dataloaders_every_n_epochs has put "
                "a new one in its place. Make it once, in setup(), and return that from train_dataloader()."
            )
        cursor.go_to(cursor.next_loop() if cursor.is_moved() else Loop(Place(trainer.current_epoch)))

    def is_of(self, trainer: Any) -> bool:
        return self._progress is trainer.fit_loop.epoch_loop.batch_progress

    def is_running(self) -> bool:
        return bool(self._state.fn == "fit" and not self._state.stopped)

    def start_again_if_early(self) -> None:
        """`estimated_stepping_batches` has Lightning begin its loops before it restores a checkpoint, and keep them."""
        trainer = call_in(LIGHTNING, "Trainer").owner
        if trainer and trainer.training and self.is_of(trainer) and self.awaits_a_checkpoint(trainer):
            iter(required(trainer, "fit_loop._data_fetcher", "lightning"))

    def awaits_a_checkpoint(self, trainer: Any) -> bool:
        return _is_resuming(trainer) and not self._has_seen_the_checkpoint

    def trained(self) -> Loop:
        """As of the last batch that has been trained on. Without a length, Lightning has fetched one more."""
        cursor, count = self._cursor, self._progress.total.processed - self._trained_before
        is_cut_short = count and _has_trained_on_the_last_batch(self._progress) and after_break(cursor) == "next"
        return cursor.loop_after(cursor.before(count), "next") if is_cut_short else cursor.before(count)

    def loop(self, trainer: Any, read: Read) -> Iterator[Any]:
        fetcher, cursor = required(trainer, "fit_loop._data_fetcher", "lightning"), self._cursor
        if fetching() == "__next__":
            return self._batches(fetcher, read)
        self._has_seen_the_checkpoint = _is_resuming(trainer)
        was_trained_on = self._progress.total.processed > self._trained_before
        loop = cursor.loop_after(self.trained(), after_break(cursor) if was_trained_on else "continue")
        cursor.go_to(Loop(Place(0)) if trainer.overfit_batches and not loop.is_chosen else loop)
        self._trained_before, self._fetches, self._last_fetch = self._progress.total.processed, 0, -1
        return iter(()) if self._had_run_out(trainer) else self._batches(fetcher, read)

    def _had_run_out(self, trainer: Any) -> bool:
        """With "max_size", a shorter loader sits out the rest of an epoch, though its state is at the next one."""
        if not trainer.fit_loop.restarting or self._progress.is_last_batch or self._cursor.loop.start.position:
            return False
        batches = self._cursor.batches_after(0)
        is_past = batches is not None and self._progress.current.processed >= batches
        return is_past and required(_loaders(trainer), "_mode", "lightning") == "max_size"

    def _batches(self, fetcher: Any, read: Read) -> Generator[Any]:
        self._note_fetch(fetcher)
        with contextlib.closing(self._cursor.run(read)) as batches:
            for batch in batches:
                yield batch
                self._note_fetch(fetcher)

    def _note_fetch(self, fetcher: Any) -> None:
        # With `dataloader_iter`, a step takes as many batches as it likes, and none is fetched ahead.
        if is_a(fetcher, "_DataLoaderIterDataFetcher") or required(fetcher, "fetched", "lightning") == self._last_fetch:
            return
        self._cursor.mark(self._fetches)
        self._fetches, self._last_fetch = self._fetches + 1, fetcher.fetched


def _loaders(trainer: Any) -> Any:
    return required(trainer, "fit_loop._combined_loader", "lightning")


def _is_resuming(trainer: Any) -> bool:
    return bool(required(trainer, "fit_loop.is_resuming", "lightning"))


def _has_trained_on_the_last_batch(progress: Any) -> bool:
    """`is_last_batch` is set before the step, which may fail."""
    return bool(progress.is_last_batch and progress.current.processed >= progress.current.ready)


def state_left_out(trainer: Any, loader: object) -> dict[str, Any] | None:
    """Lightning stores a loader's state in every checkpoint, but does not load that of an epoch's end."""
    states = required(trainer, "fit_loop._combined_loader_states_to_load", "lightning")
    if not states or not _is_resuming(trainer) or fetching() == "__next__":
        return None
    stateful = [each for each in _loaders(trainer).flattened if hasattr(each, "load_state_dict")]
    if len(stateful) != len(states):
        raise InvalidArgumentError(
            f"The checkpoint has the states of {len(states)} loaders, but there are {len(stateful)}. Resume with the "
            "loaders that it was saved with, or load only the model's weights."
        )
    return next((state for each, state in zip(stateful, states, strict=True) if each is loader), None)


def recount(cursor: Cursor, trainer: Any) -> None:
    """Lightning ends an epoch by its counts, which are off after a stop in mid-epoch or with another global batch."""
    position, progress = cursor.loop.start.position, trainer.fit_loop.epoch_loop.batch_progress
    progress.is_last_batch = _has_trained_on_the_last_batch(progress)  # or it would skip the step that failed
    epochs = required(trainer, "fit_loop.epoch_progress", "lightning")
    has_counted_the_epoch = epochs.current.processed == epochs.current.ready
    is_between_steps = progress.current.completed == progress.current.ready  # else Lightning is yet to count one
    if has_counted_the_epoch and progress.is_last_batch and is_between_steps:
        progress.reset_on_run()  # with `max_steps` it keeps the last epoch's count, and ends the next after one batch
    elif has_counted_the_epoch and position and progress.current.processed and not progress.is_last_batch:
        for counts in (epochs.current, epochs.total):  # `max_steps` or `should_stop` cut it short
            counts.processed = counts.completed = counts.ready - 1
        trainer.fit_loop.restarting = True
    left = cursor.batches_after(position)
    if left is None or not trainer.fit_loop.restarting or _loaders(trainer).limits != [whole := cursor.batches()]:
        return
    if progress.is_last_batch or position:
        more = (whole if progress.is_last_batch else whole - left) - progress.current.processed
        for count in ("ready", "started", "processed", "completed"):
            setattr(progress.current, count, getattr(progress.current, count) + more)


def starts_a_new_loader(cursor: Cursor, trainer: Any) -> bool:
    """Whether the checkpoint's state is that of a loader which was due to be replaced, perhaps with other data."""
    every, epochs = trainer.reload_dataloaders_every_n_epochs, trainer.fit_loop.epoch_progress.current
    has_ended = epochs.processed == epochs.ready and trainer.fit_loop.epoch_loop.batch_progress.is_last_batch
    is_due = bool(every and has_ended and not epochs.processed % every)
    return is_due and not _must_go_on_across_reloads(cursor, trainer)


def _must_go_on_across_reloads(cursor: Cursor, trainer: Any) -> bool:
    is_capped = isinstance(trainer.limit_train_batches, int) or trainer.limit_train_batches < 1
    return bool(trainer.reload_dataloaders_every_n_epochs and is_capped and after_break(cursor) == "continue")
