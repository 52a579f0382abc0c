"""`Trainer` and `TrainerMixin`."""

import contextlib
import copy
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import transformers
from accelerate.utils import recursively_apply
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_pt_utils import find_batch_size
from transformers.trainer_utils import get_last_checkpoint

from snapshot._integrations.callers import is_a, required
from snapshot._integrations.torch.dataloader import DataLoader
from snapshot._integrations.transformers.loaders import (
    evaluation_loader,
    is_ours,
    training_loader,
    unwrapped,
)
from snapshot._integrations.transformers.repeats import Repeats, are_joined, rows_in
from snapshot._integrations.transformers.separation import DocumentSeparator
from snapshot._read.cursor import Cursor
from snapshot._read.loader import cursor_of
from snapshot.errors import InvalidArgumentError

_STATE_KEY = "snapshot_loader"  # among the `stateful_callbacks` of trainer_state.json
_OVERRIDDEN = (
    *("_init_training_state", "_save_checkpoint"),
    *("get_batch_samples", "get_resumed_dataloader", "set_initial_training_values"),
)
_ALSO_FOR_EVALUATION = ("map", "threads", "pad", "pad_multiple", "pad_lengths", "collate_fn")

_Base: Any = object  # to a type checker, it may have whatever the trainer that it is mixed into has


class TrainerMixin(_Base):  # type: ignore[misc]
    """Put it before a subclass of `transformers.Trainer` among a class's bases. Other datasets are left to that.

    `loader_options` are arguments of `snapshot.torch.DataLoader`. `eval_loader_options` are those for evaluation,
    which otherwise has only the ones that shape a batch, such as `map` and `pad`. A model in which the documents of
    a packed row affect each other is refused, unless `allow_document_leaks` is given.
    """

    args: Any

    def __init__(
        self,
        *args: Any,
        loader_options: Mapping[str, Any] | None = None,
        eval_loader_options: Mapping[str, Any] | None = None,
        allow_document_leaks: bool = False,
        **kwargs: Any,
    ) -> None:
        for name in _OVERRIDDEN:
            required(transformers.Trainer, name, "transformers")
        self._loader_options = dict(loader_options or {})
        shared = {name: value for name, value in self._loader_options.items() if name in _ALSO_FOR_EVALUATION}
        self._eval_loader_options = shared if eval_loader_options is None else dict(eval_loader_options)
        self._resumed: Any = None  # the checkpoint's TrainerState
        self._cursor: Cursor | None = None
        self.allow_document_leaks = allow_document_leaks
        self._separator = DocumentSeparator()
        if is_a(self, "SFTTrainer") or is_a(self, "DPOTrainer"):
            if "train_dataset" in kwargs:
                kwargs["train_dataset"] = _for_trl(kwargs["train_dataset"], self._loader_options)
            elif (place := next((n for n, each in enumerate(args) if is_ours(each)), None)) is not None:
                args = (*args[:place], _for_trl(args[place], self._loader_options), *args[place + 1 :])
        super().__init__(*args, **kwargs)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if transformers.Trainer in cls.__mro__[: cls.__mro__.index(TrainerMixin)]:
            raise InvalidArgumentError(
                f"TrainerMixin must come before the trainer, as in class {cls.__name__}(TrainerMixin, SFTTrainer)."
            )

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """TRL calls this to tokenise a dataset."""
        prepare = super()._prepare_dataset
        if not (is_ours(dataset) and (is_a(self, "SFTTrainer") or is_a(self, "DPOTrainer"))):
            return prepare(dataset, *args, **kwargs)
        given = [*args, *kwargs.values()]  # the two trainers pass other arguments, and only `packing` is a flag
        config = next(each for each in given if isinstance(each, transformers.TrainingArguments))
        stand_in = _for_trl(dataset, self._eval_loader_options)
        return stand_in.prepared(lambda rows: prepare(rows, *args, **kwargs), config, any(x is True for x in given))

    def _precompute_ref_logps(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """TRL calls this to add the reference model's scores to DPO's rows."""
        if not is_ours(dataset):
            return super()._precompute_ref_logps(dataset, *args, **kwargs)
        if not {"ref_chosen_logps", "ref_rejected_logps"} <= set(dataset.column_names):
            raise InvalidArgumentError(
                "With precompute_ref_log_probs=True, a snapshot's rows must have the columns ref_chosen_logps and "
                "ref_rejected_logps already. Save them with the pairs, or leave that option out."
            )
        return dataset

    def get_train_dataloader(self) -> Any:
        if not is_ours(self.train_dataset):
            return super().get_train_dataloader()
        batch_size = required(self, "_train_batch_size", "transformers")
        return training_loader(self, self.train_dataset, batch_size, self._loader_options, self._stored_state())

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        source = self.eval_dataset if eval_dataset is None else eval_dataset
        source = self.eval_dataset[source] if isinstance(source, str) else source
        if not is_ours(source):
            return super().get_eval_dataloader(eval_dataset)
        return evaluation_loader(self, source, self._eval_loader_options)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not is_ours(test_dataset):
            return super().get_test_dataloader(test_dataset)
        return evaluation_loader(self, test_dataset, self._eval_loader_options)

    def num_examples(self, dataloader: Any) -> int:
        if isinstance(dataloader, DataLoader):
            return cursor_of(dataloader).feed.length()
        return int(super().num_examples(dataloader))

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        checkpoint = resume_from_checkpoint
        if checkpoint is True:  # with none there, transformers says so
            checkpoint = get_last_checkpoint(self.args.output_dir)
        self._resumed = None
        if checkpoint and os.path.isfile(file := os.path.join(checkpoint, TRAINER_STATE_NAME)):
            self._resumed = transformers.TrainerState.load_from_json(file)
        return super().train(checkpoint or resume_from_checkpoint, *args, **kwargs)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """With another global batch, the steps so far no longer say how much of the data is left."""
        self._cursor = cursor = cursor_of(dataloader) if isinstance(dataloader, DataLoader) else None
        if cursor is None or (state := self._stored_state()) is None:
            return super().set_initial_training_values(args, dataloader)
        dataloader.load_state_dict(state)
        has_length = cursor.batches_after(0) is not None
        epoch_count, steps_in_epoch, *counts, max_steps = super().set_initial_training_values(args, dataloader)
        if has_length:
            done = cursor.loop.start.epoch * steps_in_epoch + self._steps_into_epoch(cursor)
            ahead = self._resumed.global_step - done
            if args.max_steps > 0:
                epoch_count = math.ceil((max_steps - ahead) / steps_in_epoch)
            else:
                max_steps += ahead
        return epoch_count, steps_in_epoch, *counts, max_steps

    def _stored_state(self) -> dict[str, Any] | None:
        if self._resumed is None or self.args.ignore_data_skip:
            return None
        state: dict[str, Any] | None = self._resumed.stateful_callbacks.get(_STATE_KEY)
        return state

    def _steps_into_epoch(self, cursor: Cursor) -> int:
        """Rounded down, so that the Trainer never ends the epoch before the loader does."""
        if cursor.options.has_a_budget:
            return 0
        batches = cursor.loop.start.position // cursor.options.partition.step
        return batches // int(self.args.gradient_accumulation_steps)

    def _init_training_state(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        epoch, batches = super()._init_training_state(*args, **kwargs)
        if (cursor := self._cursor) is None or self._resumed is None:
            return epoch, batches
        if self._stored_state() is not None:
            return cursor.loop.start.epoch, self._steps_into_epoch(cursor) * self.args.gradient_accumulation_steps
        if batches:
            raise InvalidArgumentError(
                "This checkpoint is from within an epoch and has no loader's state, so the rows that are left of it "
                "are unknown. To begin that epoch's rows again, set ignore_data_skip=True."
            )
        cursor.set_epoch(epoch)
        return epoch, batches

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader if self._cursor else super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        if self._cursor:
            self._cursor.mark(self.state.global_step)
        return super().get_batch_samples(epoch_iterator, *args, **kwargs)

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        if self._cursor:
            # A checkpoint on a signal is saved when a step has its batches, but has not changed the model.
            self.state.stateful_callbacks[_STATE_KEY] = self._cursor.state(self._cursor.before(self.state.global_step))
        super()._save_checkpoint(*args, **kwargs)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """It repeats each rank's loss `eval_batch_size` times, which with `split_batches` is not the rank's batch."""
        if not isinstance(dataloader, DataLoader) or not self.accelerator.split_batches:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        with self._args_with(per_device_eval_batch_size=cursor_of(dataloader).options.partition.batch):
            return super().evaluation_loop(dataloader, *args, **kwargs)

    @contextlib.contextmanager
    def _args_with(self, **changes: Any) -> Iterator[None]:
        own_args, self.args = self.args, copy.copy(self.args)
        vars(self.args).update(changes)
        try:
            yield
        finally:
            self.args = own_args

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._cursor:
            inputs = self._separator.inputs_for(self, model, inputs)
        return super().training_step(model, inputs, *args, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """The repeats that fill the last step are cut from its outputs later, but must stay out of its loss."""
        loader = self.callback_handler.eval_dataloader
        if not isinstance(loader, DataLoader) or not isinstance(inputs, Mapping):
            return super().prediction_step(model, inputs, *args, **kwargs)
        inputs = dict(inputs)
        valid = inputs.pop("valid") if cursor_of(loader).options.formatter.masks else None
        is_last = self.accelerator.gradient_state.end_of_dataloader
        copies = 2 if is_a(self, "DPOTrainer") else 1
        if is_last and valid is None and self.accelerator.num_processes == 1:
            # The loss is repeated for a whole batch, and then cut to this, so a short one counts for less.
            self.accelerator.gradient_state.active_dataloader.remainder = rows_in(inputs, copies)
        if valid is None or not is_last:
            return self._predict_by_row(model, inputs, *args, **kwargs)
        repeats, stack = Repeats(valid, copies), contextlib.ExitStack()
        is_by_row = find_batch_size(inputs) == copies * len(valid)
        if not is_by_row and not are_joined(inputs):
            return self._predict_by_row(model, inputs, *args, **kwargs)
        inputs = repeats.cut(inputs) if is_by_row else repeats.unlabelled(inputs)
        with stack, self._args_with(average_tokens_across_devices=False):  # each rank's loss is weighed by its rows
            if copies > 1:
                stack.enter_context(repeats.left_out_of_gather(self.accelerator))
            loss, *outputs = self._predict_by_row(model, inputs, *args, **kwargs)
        return loss, *(repeats.filled(outputs) if is_by_row else outputs)

    def _predict_by_row(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Predictions are gathered by row, so packed rows that the model took as one are parted again."""
        separated = self._separator.inputs_for(self, model, inputs)
        loss, *outputs = super().prediction_step(model, separated, *args, **kwargs)
        if separated is not inputs:
            shape, taken = inputs["input_ids"].shape, separated["input_ids"].shape
            outputs = recursively_apply(
                lambda x: x.reshape(shape + x.shape[2:]) if x.shape[:2] == taken else x, outputs
            )
        return loss, *outputs


def _for_trl(dataset: Any, options: Mapping[str, Any]) -> Any:
    if not is_ours(dataset) or unwrapped(dataset)[1]:
        return dataset
    from snapshot._integrations.transformers.on_trl import StandIn

    return StandIn(dataset, options.get("map"))


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, whose datasets may be a snapshot's or a mixture."""
