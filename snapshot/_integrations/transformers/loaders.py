"""The loader that a Trainer's arguments ask for."""

import dataclasses
from typing import Any

import transformers

from snapshot._format.capture import is_instance
from snapshot._format.tokens import ATTENTION_MASK, INPUT_IDS, LOSS_MASKS
from snapshot._integrations.callers import required
from snapshot._integrations.launch import first_word
from snapshot._integrations.torch.dataloader import DataLoader
from snapshot._integrations.transformers.collate import PACKED_COLUMNS, collate_packed
from snapshot._integrations.transformers.inputs import ModelInputs, RowCollator, TokenPadding
from snapshot._integrations.transformers.separation import base_model, takes
from snapshot._read.dataset import Dataset, rows_of
from snapshot._read.fetch.padding import Padding
from snapshot._read.fetch.projection import column_names
from snapshot._read.loader import Loader, cursor_of
from snapshot._read.mixture import Mixture, sources_of
from snapshot._read.plan.randomness import key_of
from snapshot._read.rows.rows import Rows
from snapshot.errors import InvalidArgumentError

_IF_RAGGED = (
    'Give the Trainer a data_collator that pads, or loader_options={"pad": {"input_ids": 0, "labels": -100}}, '
    "or pack the rows with ds.pack(length)."
)
_PADDING_COLLATORS = (
    *("DataCollatorForLanguageModeling", "DataCollatorForSeq2Seq", "DataCollatorWithFlattening"),
    *("DataCollatorWithPadding", "DefaultDataCollator"),
)


def is_ours(source: object) -> bool:
    if isinstance(source, Loader | DataLoader):
        raise InvalidArgumentError(
            f"The Trainer makes its own loader, and was given a {type(source).__name__}. Give it the dataset or "
            'mixture, and any options apart, as in Trainer(..., train_dataset=ds, loader_options={"map": f}).'
        )
    return isinstance(unwrapped(source)[0], Dataset | Mixture)


def unwrapped(source: Any) -> tuple[Any, Any]:
    """What TRL was given a stand-in for, and what it does to each row. Without TRL, `datasets` is never imported."""
    is_stand_in = is_instance(source, "snapshot._integrations.transformers.on_trl", "StandIn")
    return (source.source, source.steps) if is_stand_in else (source, None)


def training_loader(
    trainer: Any, source: Any, batch_size: int, options: dict[str, Any], state: dict[str, Any] | None
) -> DataLoader:
    """`state` is the one that it will be given."""
    args, strategy = trainer.args, trainer.args.train_sampling_strategy
    if strategy not in ("random", "sequential", "group_by_length"):
        raise InvalidArgumentError(
            f"train_sampling_strategy={strategy!r} needs a sampler, and a snapshot's loader has an order of its own. "
            "Use transformers.Trainer for it, or pack the rows with ds.pack(length)."
        )
    rows = _rows_in(unwrapped(source)[0])
    defaults = {"shuffle": strategy != "sequential", "drop_last": args.dataloader_drop_last}
    if defaults["shuffle"] and options.get("weights") is None and _is_live(rows, state, args.world_size):
        defaults["shuffle"] = "live"
    if strategy == "group_by_length" and "length" not in options:
        defaults["length"] = _length_column(trainer, rows)
    return _loader(trainer, source, batch_size, defaults | options, "Training")


def _is_live(sources: list[Rows], state: dict[str, Any] | None, world_size: int) -> bool:
    """Whether a save was still running when training began."""
    if state and state.get("shuffle") in (True, "live"):
        return bool(state["shuffle"] == "live")
    if not (followed := [version for rows in sources for version in rows.versions() if version.follows]):
        return False
    for version in followed:
        version.poll()
    own = "finished" if all(version.complete for version in followed) else "running"
    name = key_of(*(f"{version.id} {version.head.save.lineage}" for version in followed))
    # Ranks that have no way to agree must not go by when each of them started.
    return (first_word(f"saves/{name}", own) or (own if world_size == 1 else "running")) == "running"


def _length_column(trainer: Any, sources: list[Rows]) -> str:
    """As transformers chooses it."""
    names = getattr(trainer.processing_class, "model_input_names", None) or [INPUT_IDS]
    own: str = trainer.args.length_column_name
    return own if all(own in column_names(rows.row_type()) for rows in sources) else names[0]


def evaluation_loader(trainer: Any, source: Any, options: dict[str, Any]) -> DataLoader:
    remainder = "mask" if trainer.args.world_size > 1 else "keep"
    defaults = {"remainder": "drop" if trainer.args.dataloader_drop_last else remainder}
    return _loader(trainer, source, trainer.args.eval_batch_size, defaults | options, "Evaluation")


def _loader(trainer: Any, source: Any, batch_size: int, options: dict[str, Any], purpose: str) -> DataLoader:
    args = trainer.args
    if "batch_size" in options:
        raise InvalidArgumentError(
            "The Trainer counts its steps by its own batch size. Leave batch_size out of the loader's options, and "
            "set per_device_train_batch_size or per_device_eval_batch_size in TrainingArguments."
        )
    source, steps = unwrapped(source)
    without_unused = required(trainer, "_get_collator_with_removed_columns", "transformers")
    collator = without_unused(trainer.data_collator, description=purpose)
    model = base_model(trainer.model)
    inputs = ModelInputs(getattr(collator, "signature_columns", None), _is_causal(model))
    is_packed = {name for rows in _rows_in(source) for name in column_names(rows.row_type())} >= PACKED_COLUMNS
    own_collator, only_pads = options.get("collate_fn"), _only_pads(trainer.data_collator)
    by_column = not own_collator and (
        trainer.data_collator in (transformers.default_data_collator, collate_packed)
        or (only_pads and is_packed and not options.get("map"))
        or (isinstance(trainer.data_collator, transformers.DataCollatorWithPadding) and options.get("pad") is not None)
    )
    collate: Any = RowCollator(
        own_collator or collator, inputs, only_pads and not own_collator, trainer.allow_document_leaks
    )
    if steps and steps.maps:
        from snapshot._integrations.transformers.on_trl import PreparingCollator

        collate, by_column = PreparingCollator(steps, collate, args.world_size > 1), False
    defaults: dict[str, Any] = {
        "seed": args.seed if args.data_seed is None else args.data_seed,
        "num_workers": args.dataloader_num_workers,
        "pin_memory": args.dataloader_pin_memory and args.device.type != "cpu",
        "persistent_workers": args.dataloader_persistent_workers,
        "multiprocessing_context": args.dataloader_multiprocessing_context,
        "prefetch_factor": args.dataloader_prefetch_factor,
        "format": "numpy",
    }
    wanted = None if inputs.accepted is None else {*inputs.accepted, *LOSS_MASKS}
    may_need_others = options.get("map") or own_collator or steps or is_packed or _follows(source)
    if wanted and isinstance(source, Dataset) and not may_need_others:
        planned = [each for each in (options.get("length"), options.get("weights")) if isinstance(each, str)]
        used = [name for name in source.column_names if name in wanted or name in planned]
        source = source.select_columns(used) if wanted.intersection(used) else source
    options = defaults | options
    options["collate_fn"] = None if by_column else collate
    loader = DataLoader(source, None if options.get("batch_budget") else batch_size, **options)
    if by_column:
        cursor = cursor_of(loader)
        formatter = cursor.options.formatter
        if formatter.pad:
            pad = TokenPadding.of(formatter.pad, takes(model, ATTENTION_MASK), inputs.is_causal)
        else:
            pad = Padding({(name,): 0 for name in wanted} if wanted else {(): 0}, 1, _IF_RAGGED)
        cursor.change(formatter=dataclasses.replace(formatter, pad=pad, finish=inputs))
    prepared: DataLoader = trainer.accelerator.prepare(loader)
    return prepared


def _is_causal(model: Any) -> bool:
    generates = hasattr(model, "can_generate") and model.can_generate()
    return bool(generates and not getattr(model.config, "is_encoder_decoder", False))


def _only_pads(collator: Any) -> bool:
    """Whether it is one of transformers' or TRL's that pad or join rows, and at most copy their ids as labels."""
    kind = type(collator)
    is_stock = kind.__module__.startswith(("transformers.", "trl.")) and kind.__name__ in _PADDING_COLLATORS
    return is_stock and not getattr(collator, "mlm", False)


def _follows(source: Any) -> bool:
    return any(version.follows for rows in _rows_in(source) for version in rows.versions())


def _rows_in(source: Any) -> list[Rows]:
    return sources_of(source) if isinstance(source, Mixture) else [rows_of(source)]
