"""Gives a model what it needs to keep the documents of packed rows apart, and checks that it does."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

import torch

from snapshot._format.tokens import IGNORED, INPUT_IDS
from snapshot._integrations.transformers.collate import BOUNDS, collate_packed, document_bounds
from snapshot._integrations.transformers.inputs import has_a_mask_of_its_own, is_packed_batch
from snapshot.errors import InvalidArgumentError

_FIRST, _SECOND = 6, 10  # tokens in the two documents of a probe's row
_ROUNDING = 1e-6  # of the largest output
_WAYS_OUT = "Give the trainer unpacked rows to pad, or pass allow_document_leaks=True to train with the leak."


class DocumentSeparator:
    def __init__(self) -> None:
        self._checked: Any = None

    def inputs_for(self, trainer: Any, model: Any, inputs: Any) -> Any:
        """`model` is the trainer's, as it is wrapped to run. Every rank comes here at once, so it may be sharded."""
        if not is_packed_batch(inputs) or has_a_mask_of_its_own(inputs):
            return inputs
        inputs, bare, allows_leaks = dict(inputs), base_model(trainer.model), trainer.allow_document_leaks
        if _needs_one_row(bare):
            shape = inputs["position_ids"].shape
            inputs |= {name: x.reshape(1, -1) for name, x in inputs.items() if getattr(x, "shape", None) == shape}
        inputs |= document_bounds(inputs["position_ids"])
        refused = set(BOUNDS if allows_leaks else ())  # a layer that lacks its kernel raises if it gets them
        refused |= {name for name in (*BOUNDS, "position_ids", "use_cache") if not takes(bare, name, by_keywords=True)}
        inputs = {name: value for name, value in inputs.items() if name not in refused}
        if not allows_leaks and self._checked is not trainer.model:
            _check(trainer, model, inputs)
            self._checked = trainer.model
        return inputs


def base_model(model: Any) -> Any:
    """Without PEFT's wrapper."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def takes(model: Any, name: str, by_keywords: bool = False) -> bool:
    parameters = inspect.signature(model.forward).parameters
    return name in parameters or (by_keywords and any(each.kind is each.VAR_KEYWORD for each in parameters.values()))


def _text_config(model: Any) -> Any:
    config = getattr(model, "config", None)
    return config.get_text_config() if hasattr(config, "get_text_config") else config  # type: ignore[union-attr]


def _needs_one_row(model: Any) -> bool:
    """The kernels that take bounds between documents want the batch as one row."""
    config = _text_config(model)
    other_layers = set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
    return bool(other_layers) or "flash" in str(getattr(config, "_attn_implementation", ""))


def _check(trainer: Any, model: Any, like: dict[str, Any]) -> None:
    """Two rows swap their first documents, and the second ones must not notice.

    A swap, unlike new tokens, leaves the batch of each expert the same size, and so its rounding the same.
    """
    name = type(base_model(trainer.model)).__name__
    if getattr(getattr(trainer.accelerator, "parallelism_config", None), "cp_enabled", False):
        raise InvalidArgumentError(f"Context parallelism lets packed documents attend to each other. {_WAYS_OUT}")
    vocabulary = getattr(_text_config(trainer.model), "vocab_size", None) or int(like[INPUT_IDS].max()) + 1
    ids = (torch.arange(_FIRST + _SECOND) * 7 + torch.tensor([[3], [4]])) % vocabulary
    swapped = torch.cat([ids[:, :_FIRST].flip(0), ids[:, _FIRST:]], 1)
    try:
        with _only_looking(trainer, model):
            outputs = _of_second_documents(trainer, model, ids, like)
            change = (_of_second_documents(trainer, model, swapped, like) - outputs).abs().max()
            leaks = change > _ROUNDING * outputs.abs().max()
            # Some kernels differ from run to run. Ranks must agree on running a third pass.
            if trainer.accelerator.gather(leaks.reshape(1).float()).any():
                leaks &= change > 10 * (_of_second_documents(trainer, model, ids, like) - outputs).abs().max()
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidArgumentError(
            f"These rows are packed, and {name} fails when it is told where their documents end: "
            f"{str(error).rstrip('.')}. {_WAYS_OUT}"
        ) from error
    if leaks:
        raise InvalidArgumentError(
            f"These rows are packed, but in {name} one document changes the next one's outputs, even when it is told "
            f"where they end. Some models keep them apart only with flash attention. {_WAYS_OUT}"
        )


def _only_looking(trainer: Any, model: Any) -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    stack.callback(model.train, model.training)
    model.eval()
    stack.enter_context(torch.no_grad())
    stack.enter_context(torch.random.fork_rng(devices=[]))  # a resumed run must draw what an undisturbed one does
    if trainer.args.torch_compile and hasattr(torch.compiler, "set_stance"):
        stack.enter_context(torch.compiler.set_stance("force_eager"))  # or it would be compiled for these shapes
    return stack


def _of_second_documents(trainer: Any, model: Any, ids: torch.Tensor, like: dict[str, Any]) -> torch.Tensor:
    """The model's outputs for their tokens, or else their loss, from inputs that have the keys of a real batch."""
    positions = torch.cat([torch.arange(_FIRST), torch.arange(_SECOND)]).expand_as(ids)
    is_second = (torch.arange(_FIRST + _SECOND) >= _FIRST).expand_as(ids)
    batch = {INPUT_IDS: ids, "position_ids": positions, "labels": ids.masked_fill(~is_second, IGNORED)}
    real = like[INPUT_IDS].shape
    probe = collate_packed(batch, flatten=real[0] == 1, shift="shift_labels" in like)
    shape = probe[INPUT_IDS].shape
    filled = {name: x[:1, :1].repeat(shape) for name, x in like.items() if getattr(x, "shape", None) == real}
    inputs = filled | {name: value for name, value in probe.items() if name in like}
    if "labels" in like and like["labels"].shape != real:
        del inputs["labels"]
    device = trainer.args.device
    outputs = model(**{name: x.to(device) if isinstance(x, torch.Tensor) else x for name, x in inputs.items()})
    values = outputs.values() if isinstance(outputs, Mapping) else outputs if isinstance(outputs, tuple) else [outputs]
    tensors = [value.float() for value in values if isinstance(value, torch.Tensor)]
    by_token = [x[is_second.reshape(shape).to(x.device)] for x in tensors if x.shape[:2] == shape]
    return (by_token or tensors)[0].to(device)
