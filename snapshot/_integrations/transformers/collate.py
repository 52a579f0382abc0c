"""Batches as a model's keyword arguments."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from snapshot._read.loading.formats import as_tensors
from snapshot.errors import InvalidArgumentError

IGNORED = -100  # the label that adds nothing to a loss
PACKED_COLUMNS = frozenset({"position_ids", "segment_ids"})
_NOT_TOKENS = PACKED_COLUMNS | {"labels", "attention_mask"}


def collate_packed(batch: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, flatten: bool = False) -> dict[str, Any]:
    """Rows of `Dataset.pack`, or a batch of them, such that no token attends to or predicts another document's.

    `flatten` makes them one row, and adds the documents' bounds, for flash attention.
    """
    columns = _token_columns(batch)
    if "input_ids" not in columns:
        names = [name for name in columns if name not in _NOT_TOKENS]
        if len(names) != 1:
            raise InvalidArgumentError(
                f"There is no column 'input_ids' among {list(columns)}. Name the tokens so before packing, as in "
                'ds.rename_columns({"tokens": "input_ids"}).'
            )
        columns["input_ids"] = columns.pop(names[0])
    # With a mask or a cache, transformers takes no notice of positions that start again.
    inputs: dict[str, Any] = {name: column for name, column in columns.items() if name not in _NOT_TOKENS}
    inputs["input_ids"], inputs["position_ids"] = columns["input_ids"].long(), columns["position_ids"].long()
    labels = columns.get("labels", inputs["input_ids"]).long()
    inputs["labels"] = labels.masked_fill(inputs["position_ids"] == 0, IGNORED)  # padding is at position 0 too
    if flatten:
        inputs = {name: column.reshape(1, -1) for name, column in inputs.items()}
        inputs |= document_bounds(inputs["position_ids"])
    if isinstance(batch, Mapping) and "valid" in batch and np.ndim(batch["valid"]) == 1:
        is_repeat = ~torch.as_tensor(batch["valid"]).repeat_interleave(labels.shape[1])
        inputs["labels"].view(-1)[is_repeat] = IGNORED
    return inputs | {"use_cache": False}


def document_bounds(position_ids: torch.Tensor) -> dict[str, Any]:
    starts = torch.nonzero(position_ids.ravel() == 0).ravel()
    bounds = torch.cat([starts, starts.new_tensor([position_ids.numel()])]).int()
    longest = int(bounds.diff().max())
    return {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": longest, "max_length_k": longest}


def _token_columns(batch: Any) -> dict[str, torch.Tensor]:
    """Those with a number for each token, each of the shape (rows, length)."""
    if isinstance(batch, Sequence) and batch and isinstance(batch[0], Mapping):
        batch = {name: [row[name] for row in batch] for name in batch[0]}
    if not isinstance(batch, Mapping) or "position_ids" not in batch:
        raise InvalidArgumentError(
            "collate_packed takes rows of ds.pack(length), or a batch of them, which have the column 'position_ids'."
        )
    shape = np.shape(batch["position_ids"])
    tensors = {name: _as_tensor(column) for name, column in batch.items()}
    return {name: x.reshape(-1, shape[-1]) for name, x in tensors.items() if x is not None and x.shape == shape}


def _as_tensor(column: Any) -> torch.Tensor | None:
    """None for what is not numbers."""
    if isinstance(column, torch.Tensor):
        return column
    if isinstance(column, list) and column and isinstance(column[0], torch.Tensor):
        return torch.stack(column)
    array = np.asarray(column)
    return torch.tensor(array) if array.dtype.kind in "biuf" else None


@dataclass(frozen=True)
class ModelInputs:
    """Does to a whole batch what transformers' default collator does row by row, or else `collate_packed`."""

    accepted: Collection[str] | None  # the model's arguments, if other columns are to go
    flatten: bool

    def __call__(self, batch: Any) -> dict[str, Any]:
        if not isinstance(batch, dict):
            raise InvalidArgumentError(
                "The Trainer needs rows that are dicts of the model's arguments. Make them so with "
                'loader_options={"map": lambda row: {"input_ids": row}}, or give a data_collator.'
            )
        batch = as_tensors(batch)
        if batch.keys() >= PACKED_COLUMNS:
            inputs = collate_packed(batch, flatten=self.flatten)
            return {name: value for name, value in inputs.items() if name not in batch or self._takes(name)}
        inputs = {}
        for name, column in batch.items():
            if self._takes(name) and not _is_left_out(column):
                name = "labels" if name in ("label", "label_ids") else name
                inputs[name] = _as_argument(name, column)
        return inputs

    def _takes(self, name: str) -> bool:
        return self.accepted is None or name in self.accepted


def _is_left_out(column: Any) -> bool:
    return isinstance(column, list) and all(isinstance(value, str | None) for value in column)


def _as_argument(name: str, column: Any) -> torch.Tensor:
    try:
        tensor = _as_tensor(column)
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
