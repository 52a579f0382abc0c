"""Keeps the repeats that fill an evaluation's last step out of its loss. A rank's own rows come first in its batch."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from accelerate.utils import recursively_apply
from transformers.trainer_pt_utils import find_batch_size

from snapshot._format.tokens import IGNORED
from snapshot._integrations.transformers.inputs import is_packed_batch


class Repeats:
    def __init__(self, valid: Any, copies: int) -> None:
        """A collator may make several `copies` of the batch, one after another, as DPO's does for its two answers."""
        self._valid, self._copies = valid, copies
        self.size, self._count = len(valid), max(int(valid.sum()), 1)  # every rank must run the model

    def cut(self, values: Any) -> Any:
        return self._pick(values, self.size, torch.arange(self._count))

    def filled(self, values: Any) -> Any:
        """Ranks gather tensors of one size."""
        return self._pick(values, self._count, torch.arange(self.size).clamp(max=self._count - 1))

    def _pick(self, values: Any, rows: int, picked: torch.Tensor) -> Any:
        places = {(rows * n,): torch.cat([picked + rows * k for k in range(n)]) for n in (1, self._copies)}
        return recursively_apply(lambda x: x[places[x.shape[:1]]] if x.shape[:1] in places else x, values)

    def unlabelled(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """For rows that a collator has joined into one."""
        labels = inputs["labels"]
        is_repeat = (inputs["position_ids"] == 0).cumsum(-1) > self._count
        return inputs | {"labels": labels.masked_fill(is_repeat, IGNORED)}

    @contextlib.contextmanager
    def left_out_of_gather(self, accelerator: Any) -> Iterator[None]:
        """DPO gathers each row's rewards, and each rank's sums, while it computes the loss."""
        gather = accelerator.gather
        valid = gather(torch.as_tensor(self._valid, dtype=torch.int32, device=accelerator.device)).bool()

        def of_real_rows(tensor: torch.Tensor) -> Any:
            if tensor.shape[:1] == (self._count,):
                return gather(self.filled(tensor))[valid]
            return gather(tensor) if tensor.ndim else gather(tensor)[valid[:: self.size]]

        accelerator.gather = lambda values: recursively_apply(of_real_rows, values)
        try:
            yield
        finally:
            accelerator.gather = gather


def are_joined(inputs: dict[str, Any]) -> bool:
    shapes = {getattr(inputs.get(name), "shape", None) for name in ("labels", "position_ids")}
    return len(shapes) == 1 and (shapes.pop() or ())[:1] == (1,)


def rows_in(inputs: dict[str, Any], copies: int) -> int:
    """How many the collator was given."""
    if are_joined(inputs) and not is_packed_batch(inputs):
        return int((inputs["position_ids"] == 0).sum())
    return int(find_batch_size(inputs) or 0) // copies
