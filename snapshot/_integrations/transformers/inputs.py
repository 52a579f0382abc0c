"""Batches as a model's keyword arguments."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from snapshot._format.tokens import ATTENTION_MASK, IGNORED, INPUT_IDS, LOSS_MASKS, is_mask
from snapshot._integrations.transformers.collate import (
    LABELS,
    PACKED_COLUMNS,
    as_tensor,
    collate_packed,
    document_bounds,
    labels_of,
)
from snapshot._read.fetch.formats import as_tensors
from snapshot._read.fetch.padding import Padding
from snapshot.errors import InvalidArgumentError

_PADDED_IDS = "input_labels"  # a second copy of the ids, which shows where the padding is


@dataclass(frozen=True)
class ModelInputs:
    """Does to a whole batch what transformers' default collator does row by row, or else `collate_packed`."""

    accepted: Collection[str] | None  # the model's arguments, if other columns are to go
    is_causal: bool  # the model learns to predict its own input

    def __call__(self, batch: Any) -> dict[str, Any]:
        if not isinstance(batch, dict):
            raise InvalidArgumentError(
                "The Trainer needs rows that are dicts of the model's arguments. Make them so with "
                'loader_options={"map": lambda row: {"input_ids": row}}, or give a data_collator.'
            )
        batch = as_tensors(batch)
        if batch.keys() >= PACKED_COLUMNS:
            return self.of_packed(batch, batch.keys())
        inputs, masks = {}, LOSS_MASKS & batch.keys() if self.is_causal and INPUT_IDS in batch else set()
        for name, column in batch.items():
            if (self._takes(name) or name in masks) and not _is_left_out(column):
                name = "labels" if name in LABELS else name
                inputs[name] = _as_argument(name, column)
        if masks & inputs.keys() and self._has_labels_by_token(inputs):
            inputs["labels"] = labels_of(inputs)
        return {name: value for name, value in inputs.items() if name not in masks or self._takes(name)}

    def _has_labels_by_token(self, inputs: dict[str, torch.Tensor]) -> bool:
        """Stored ones, or a mask that says which of the ids are."""
        if "labels" in inputs:
            return inputs["labels"].shape == inputs[INPUT_IDS].shape and not inputs["labels"].is_floating_point()
        return any(not self._takes(name) or self.accepted is None for name in _answer_masks(inputs))

    def of_packed(self, batch: Any, columns: Collection[str]) -> dict[str, Any]:
        inputs = collate_packed(batch)
        unused = {
            name for name in columns if name not in (INPUT_IDS, "position_ids", "labels") and not self._takes(name)
        }
        unknown = [name for name in unused - LOSS_MASKS - {"special_tokens_mask"} if is_mask(name) and name in inputs]
        if unknown and not _answer_masks(columns) and not any(name in columns for name in LABELS):
            raise InvalidArgumentError(
                f"The model takes no {unknown[0]!r}, so it would learn every token. If its ones mark the tokens to "
                f'learn, rename it before packing, as in ds.rename_columns({{"{unknown[0]}": "loss_mask"}}). '
                "Otherwise do not pack it."
            )
        return {name: value for name, value in inputs.items() if name not in unused}

    def _takes(self, name: str) -> bool:
        return self.accepted is None or name in self.accepted


def _answer_masks(columns: Collection[str]) -> set[str]:
    return {name for name in columns if name in LOSS_MASKS and name != ATTENTION_MASK}


def _is_left_out(column: Any) -> bool:
    return isinstance(column, list) and all(isinstance(value, str | None) for value in column)


def _as_argument(name: str, column: Any) -> torch.Tensor:
    try:
        tensor = as_tensor(column)
    except (ValueError, RuntimeError):  # they differ in shape
        tensor = None
    if tensor is None:
        raise InvalidArgumentError(
            f"The column {name!r} cannot be stacked, as it holds None, no numbers, or values that differ in shape. "
            "Give the Trainer a data_collator, or leave the column out with ds.select_columns."
        )
    if tensor.dtype == torch.float64:  # Python's floats
        return tensor.float()
    return tensor.long() if name.endswith(("_ids", "labels")) and not tensor.is_floating_point() else tensor


@dataclass(frozen=True)
class TokenPadding(Padding):
    """The Trainer's `pad`. It makes the attention mask, and the labels that it names, if the rows have none."""

    makes_a_mask: bool = False
    makes_labels: bool = False

    @staticmethod
    def of(padding: Padding, takes_a_mask: bool, is_causal: bool) -> Padding:
        given = padding.values
        if () not in given and (INPUT_IDS,) not in given:
            return padding
        usual = {(name,): 0 for name in LOSS_MASKS} | {(_PADDED_IDS,): IGNORED}
        if is_causal and () not in given:
            usual["labels",] = IGNORED
        settings: dict[str, Any] = vars(padding) | {"values": usual | given, "optional": frozenset(usual)}
        return TokenPadding(**settings, makes_a_mask=takes_a_mask, makes_labels=is_causal and ("labels",) in given)

    def apply(self, batch: Any, by_value: bool, as_lists: bool) -> Any:
        if not isinstance(batch, dict) or INPUT_IDS not in batch or batch.keys() >= PACKED_COLUMNS:
            return super().apply(batch, by_value, as_lists)
        batch = super().apply(batch | {_PADDED_IDS: batch[INPUT_IDS]}, by_value, as_lists)
        ids, _ = np.asarray(batch.pop(_PADDED_IDS)), batch.pop(f"{_PADDED_IDS}_length", None)
        if self.makes_a_mask:
            batch.setdefault(ATTENTION_MASK, (ids != IGNORED).astype(np.int64))
        if self.makes_labels and batch.keys().isdisjoint(LABELS):
            batch["labels"] = ids
        return batch


@dataclass(frozen=True)
class RowCollator:
    """A collator that takes rows. Few know of packed ones, so what it makes of those is mended."""

    collate: Callable[[Any], Any]
    inputs: ModelInputs
    only_pads: bool  # and perhaps copies the ids as labels, so packed rows have no use for it
    allows_leaks: bool

    def __call__(self, rows: list[Any]) -> Any:
        if not (isinstance(rows[0], Mapping) and rows[0].keys() >= PACKED_COLUMNS):
            return self.collate(rows)
        if self.only_pads:
            return self.inputs.of_packed(rows, rows[0].keys())
        batch = self.collate(rows)
        if self.allows_leaks or _knows_of_documents(batch):
            return batch
        packed = collate_packed(rows)
        ids = batch.get(INPUT_IDS) if isinstance(batch, Mapping) else None
        if not isinstance(ids, torch.Tensor) or ids.shape != packed[INPUT_IDS].shape:
            raise InvalidArgumentError(
                "These rows are packed, but the collator returns no 'input_ids' of their shape, so their documents "
                "cannot be kept apart. Have it begin with snapshot.transformers.collate_packed, or pass "
                "allow_document_leaks=True to let them attend to each other."
            )
        batch = {name: value for name, value in batch.items() if name != ATTENTION_MASK}
        if getattr(batch.get("labels"), "shape", None) == ids.shape:
            is_padding = torch.as_tensor(np.stack([row["segment_ids"] for row in rows])) == 0
            is_left_out = packed["labels"] == IGNORED if self.inputs.is_causal else is_padding
            batch["labels"] = batch["labels"].masked_fill(is_left_out, IGNORED)
        positions = packed["position_ids"]
        return batch | document_bounds(positions) | {"position_ids": positions, "use_cache": False}


def is_packed_batch(inputs: Any) -> bool:
    """Whether `collate_packed` made it."""
    return isinstance(inputs, Mapping) and inputs.get("use_cache") is False and "position_ids" in inputs


def has_a_mask_of_its_own(inputs: Any) -> bool:
    """One with an entry for each pair of tokens, which a collator builds only to keep documents apart."""
    return isinstance(inputs, Mapping) and getattr(inputs.get(ATTENTION_MASK), "ndim", 0) > 2


def _knows_of_documents(batch: Any) -> bool:
    return has_a_mask_of_its_own(batch) or (is_packed_batch(batch) and ATTENTION_MASK not in batch)
