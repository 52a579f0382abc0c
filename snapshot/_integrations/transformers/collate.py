"""Packed rows as a model's keyword arguments."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from packaging.version import Version

from snapshot._format.tokens import ATTENTION_MASK, IGNORED, INPUT_IDS, LOSS_MASKS, is_mask
from snapshot.errors import FailedPreconditionError, InvalidArgumentError

PACKED_COLUMNS = frozenset({"position_ids", "segment_ids"})
BOUNDS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx")
LABELS = ("labels", "label_ids", "label")
_OLDEST_TRANSFORMERS = "5.27"


def collate_packed(
    batch: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, flatten: bool = False, shift: bool = False
) -> dict[str, Any]:
    """Rows of `Dataset.pack`, or a batch of them, such that no token attends to or predicts another document's.

    `flatten` makes them one row. With `shift`, each label is the next token, for a loop that computes its own loss.
    """
    _check_version()
    columns = _token_columns(batch)
    ids, positions = _pop_ids(columns).long(), columns.pop("position_ids").long()
    labels = labels_of(columns | {INPUT_IDS: ids}).masked_fill(positions == 0, IGNORED)  # padding is at position 0 too
    if isinstance(batch, Mapping) and "valid" in batch and np.ndim(batch["valid"]) == 1:
        labels[~torch.as_tensor(batch["valid"])] = IGNORED
    if ATTENTION_MASK in columns:
        positions = _past_left_padding(positions, columns[ATTENTION_MASK] != 0)
    # With a mask or a cache, transformers takes no notice of positions that start again.
    others = {name: x for name, x in columns.items() if name not in (*LABELS, ATTENTION_MASK, "segment_ids")}
    if shift:
        labels = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
        others |= {name: x.roll(-1, 1) * (labels != IGNORED) for name, x in others.items() if name in LOSS_MASKS}
    inputs = others | {INPUT_IDS: ids, "position_ids": positions, "labels": labels}
    if shift:
        inputs["shift_labels"] = labels  # a model of transformers would otherwise shift them again
    if flatten:
        inputs = {name: column.reshape(1, -1) for name, column in inputs.items()}
    return inputs | document_bounds(inputs["position_ids"]) | {"use_cache": False}


def labels_of(columns: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """The stored labels, or else the ids, less the tokens that any mask leaves out."""
    labels = next((columns[name] for name in LABELS if name in columns), columns[INPUT_IDS]).long()
    for name in LOSS_MASKS & columns.keys():
        labels = labels.masked_fill(columns[name] == 0, IGNORED)
    return labels


def document_bounds(position_ids: torch.Tensor) -> dict[str, Any]:
    """For flash attention, and for recurrent and convolutional layers. They count through the rows as if joined."""
    is_start = position_ids == 0
    is_start[:, 0] = True
    starts = torch.nonzero(is_start.ravel()).ravel()
    bounds = torch.cat([starts, starts.new_tensor([position_ids.numel()])]).int()
    longest, numbers = int(bounds.diff().max()), (is_start.ravel().cumsum(0) - 1).int().view(position_ids.shape)
    return dict(zip(BOUNDS, (bounds, bounds, longest, longest, numbers), strict=True))


def _check_version() -> None:
    import transformers

    if Version(transformers.__version__).release < Version(_OLDEST_TRANSFORMERS).release:
        raise FailedPreconditionError(
            f"On transformers {transformers.__version__}, the documents of a packed row may attend to each other. "
            f"Install transformers>={_OLDEST_TRANSFORMERS}."
        )


def _pop_ids(columns: dict[str, torch.Tensor]) -> torch.Tensor:
    names = [name for name in columns if name not in (*PACKED_COLUMNS, *LABELS) and not is_mask(name)]
    if INPUT_IDS not in names and len(names) != 1:
        raise InvalidArgumentError(
            f"There is no column 'input_ids' among {list(columns)}. Name the tokens so before packing, as in "
            'ds.rename_columns({"tokens": "input_ids"}).'
        )
    return columns.pop(INPUT_IDS if INPUT_IDS in names else names[0])


def _past_left_padding(positions: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
    """Starts each document again at its first attended token, so that none looks at what a tokenizer put before."""
    if attended.all():
        return positions
    places, seen = torch.arange(positions.shape[1], device=positions.device), attended.cumsum(1)
    seen_before = (seen - attended.long()).gather(1, (places - positions).clamp(min=0))
    is_start = (positions == 0) | (attended & (seen - seen_before == 1))
    return places - (places * is_start).cummax(1).values


def _token_columns(batch: Any) -> dict[str, torch.Tensor]:
    """Those with a number for each token, each of the shape (rows, length)."""
    if isinstance(batch, Sequence) and batch and isinstance(batch[0], Mapping):
        batch = {name: [row.get(name) for row in batch] for name in dict.fromkeys(itertools.chain(*batch))}
    if not isinstance(batch, Mapping) or "position_ids" not in batch:
        raise InvalidArgumentError(
            "collate_packed takes rows of ds.pack(length), or a batch of them, which have the column 'position_ids'."
        )
    tensors = {name: _stacked(name, column) for name, column in batch.items()}
    shape = np.shape(batch["position_ids"])
    return {name: x.reshape(-1, shape[-1]) for name, x in tensors.items() if x is not None and x.shape == shape}


def _stacked(name: str, column: Any) -> torch.Tensor | None:
    try:
        return as_tensor(column)
    except (ValueError, RuntimeError, TypeError):
        if name not in (INPUT_IDS, *PACKED_COLUMNS, *LABELS) and name not in LOSS_MASKS:
            return None
    has_gaps = any(value is None for value in column)
    raise InvalidArgumentError(
        f"Only some of these rows have {name!r}, so it is not known which tokens of the others to learn. Pack every "
        "source with the same columns; to learn a whole document, save its ids as its labels, or a mask of ones."
        if has_gaps
        else f"These rows differ in the length of {name!r}. Pack every source to one length."
    )


def as_tensor(column: Any) -> torch.Tensor | None:
    """None for what is not numbers."""
    if isinstance(column, torch.Tensor):
        return column
    if isinstance(column, list) and column and isinstance(column[0], torch.Tensor):
        return torch.stack(column)
    array = np.asarray(column)
    return torch.tensor(array) if array.dtype.kind in "biuf" else None
