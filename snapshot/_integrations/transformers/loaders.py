"""The loader that a Trainer's arguments ask for."""

import dataclasses
from typing import Any

import transformers

from snapshot._integrations.callers import required
from snapshot._integrations.torch.dataloader import DataLoader
from snapshot._integrations.transformers.collate import PACKED_COLUMNS, ModelInputs, collate_packed
from snapshot._notices import notice
from snapshot._read.dataset import Dataset, rows_of
from snapshot._read.fetch.padding import Padding
from snapshot._read.fetch.projection import column_names
from snapshot._read.loader import Loader, cursor_of
from snapshot._read.mixture import Mixture, sources_of
from snapshot._read.rows.rows import Rows
from snapshot.errors import InvalidArgumentError

_IF_RAGGED = (
    'Give the Trainer a data_collator that pads, or loader_options={"pad": {"input_ids": 0, "attention_mask": 0, '
    '"labels": -100}}, or pack the rows with ds.pack(length).'
)


def is_ours(source: object) -> bool:
    if isinstance(source, Loader | DataLoader):
        raise InvalidArgumentError(
            f"The Trainer makes its own loader, and was given a {type(source).__name__}. Give it the dataset or "
            'mixture, and any options apart, as in Trainer(..., train_dataset=ds, loader_options={"map": f}).'
        )
    return isinstance(source, Dataset | Mixture)


def training_loader(trainer: Any, source: Any, batch_size: int, options: dict[str, Any]) -> DataLoader:
    args = trainer.args
    if args.train_sampling_strategy not in ("random", "sequential"):
        raise InvalidArgumentError(
            f"train_sampling_strategy={args.train_sampling_strategy!r} needs a sampler, and a snapshot's loader has "
            "an order of its own. Use transformers.Trainer for it, or pack the rows with ds.pack(length)."
        )
    # By how it was loaded, not by whether it has finished: the order must not depend on when each rank starts.
    shuffle = args.train_sampling_strategy == "random" and ("live" if _follows(source) else True)
    defaults = {"shuffle": shuffle, "drop_last": args.dataloader_drop_last}
    return _loader(trainer, source, batch_size, defaults | options, "Training")


def evaluation_loader(trainer: Any, source: Any, options: dict[str, Any]) -> DataLoader:
    remainder = "mask" if trainer.args.world_size > 1 else "keep"
    defaults = {"remainder": "drop" if trainer.args.dataloader_drop_last else remainder}
    return _loader(trainer, source, trainer.args.eval_batch_size, defaults | options, "Evaluation")


def uses_flash_attention(trainer: Any) -> bool:
    return "flash" in str(getattr(getattr(trainer.model, "config", None), "_attn_implementation", ""))


def _loader(trainer: Any, source: Any, batch_size: int, options: dict[str, Any], purpose: str) -> DataLoader:
    args = trainer.args
    if "batch_size" in options:
        raise InvalidArgumentError(
            "The Trainer counts its steps by its own batch size. Leave batch_size out of the loader's options, and "
            "set per_device_train_batch_size or per_device_eval_batch_size in TrainingArguments."
        )
    without_unused = required(trainer, "_get_collator_with_removed_columns", "transformers")
    collator = without_unused(trainer.data_collator, description=purpose)
    accepted = getattr(collator, "signature_columns", None)
    columns = {name for rows in _rows_in(source) for name in column_names(rows.row_type())}
    by_column = _collates_by_column(trainer.data_collator, columns >= PACKED_COLUMNS, purpose)
    if columns >= PACKED_COLUMNS and purpose == "Training" and accepted and "position_ids" not in accepted:
        notice(
            "warning: these rows are packed, but the model's forward takes no position_ids, so documents will attend "
            'to each other; to keep them apart, pad them instead, with loader_options={"pad": ...}'
        )
    defaults = {
        "seed": args.seed if args.data_seed is None else args.data_seed,
        "num_workers": args.dataloader_num_workers,
        "pin_memory": args.dataloader_pin_memory and args.device.type != "cpu",
        "persistent_workers": args.dataloader_persistent_workers,
        "multiprocessing_context": args.dataloader_multiprocessing_context,
        "prefetch_factor": args.dataloader_prefetch_factor,
        "collate_fn": None if by_column else collator,
        "format": "numpy",
    }
    may_need_others = options.get("map") or options.get("collate_fn") or columns >= PACKED_COLUMNS or _follows(source)
    if accepted and isinstance(source, Dataset) and not may_need_others:
        used = [name for name in source.column_names if name in accepted]
        source = source.select_columns(used) if used else source
    loader = DataLoader(source, batch_size, **defaults | options)
    if by_column and not options.get("collate_fn"):
        cursor = cursor_of(loader)
        formatter = cursor.options.formatter
        finish = ModelInputs(accepted, purpose == "Training" and uses_flash_attention(trainer))
        stacking = Padding({(name,): 0 for name in accepted} if accepted else {(): 0}, 1, _IF_RAGGED)
        cursor.change(formatter=dataclasses.replace(formatter, pad=formatter.pad or stacking, finish=finish))
    prepared: DataLoader = trainer.accelerator.prepare(loader)
    return prepared


def _collates_by_column(collator: Any, is_packed: bool, purpose: str) -> bool:
    """The Trainer pads by default if it has a tokenizer, which packed rows have no use for."""
    if collator is transformers.default_data_collator or collator is collate_packed:
        return True
    if is_packed and isinstance(collator, transformers.DataCollatorWithPadding):
        return True
    if is_packed and purpose == "Training":
        notice(
            "warning: these rows are packed, and the Trainer has a data_collator of its own, so documents may attend "
            "to each other; to keep them apart, pass data_collator=snapshot.transformers.collate_packed"
        )
    return False


def _follows(source: Any) -> bool:
    return any(version.follows for rows in _rows_in(source) for version in rows.versions())


def _rows_in(source: Any) -> list[Rows]:
    return sources_of(source) if isinstance(source, Mixture) else [rows_of(source)]
