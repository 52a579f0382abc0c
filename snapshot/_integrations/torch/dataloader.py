"""`snapshot.torch.DataLoader`."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

import torch
from torch.utils import data

from snapshot._arguments import whole_number
from snapshot._integrations.callers import is_a
from snapshot._integrations.torch import on_accelerate, on_lightning
from snapshot._integrations.torch.driven import DrivenLoader
from snapshot._integrations.torch.sampler import Sampler
from snapshot._integrations.torch.workers import Workers
from snapshot._read.cursor import Cursor, Loop
from snapshot._read.dataset import Dataset
from snapshot._read.feed import Place
from snapshot._read.loader import BaseLoader, cursor_of
from snapshot._read.mixture import Mixture
from snapshot._read.plan.state import Shuffle
from snapshot.errors import InvalidArgumentError

# What `skip_first_batches` builds a new DataLoader from.
_PARTS = frozenset(
    "dataset sampler batch_sampler collate_fn num_workers pin_memory timeout worker_init_fn multiprocessing_context "  # noqa: SIM905
    "generator prefetch_factor persistent_workers".split()
)


class DataLoader(BaseLoader, data.DataLoader[Any]):
    """Finds its rank, advances its epoch with each loop, and has a state.

    The rows are read once, in this process; the workers run `map` and collate. The `options` are
    those of `Dataset.loader`.
    """

    use_stateful_dataloader = True  # Accelerate then saves and loads its state

    def __init__(
        self,
        dataset: Dataset | Mixture,
        batch_size: int | None = 1,
        shuffle: Shuffle | None = None,
        sampler: None = None,
        batch_sampler: None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        **options: Any,
    ) -> None:
        self._row_numbers: list[list[int]] | None = None
        if isinstance(ours := getattr(batch_sampler, "sampler", sampler), Sampler):
            # Lightning builds a loader anew to predict, around its old sampler, and wants each row once.
            cursor, has_default_remainder = ours.cursor.fork(Loop(Place(0))), False
            cursor.end_with("keep")
        else:
            _check(dataset, sampler is not None or batch_sampler is not None or not in_order)
            if whole_number("num_workers", num_workers) and options.get("threads"):
                raise InvalidArgumentError("map runs either on num_workers processes or on threads. Give only one.")
            cursor = _new_cursor(dataset, batch_size, shuffle, collate_fn, drop_last, options)
            has_default_remainder = options.get("remainder") is None
        working: dict[str, Any] = {
            "num_workers": num_workers,
            "pin_memory": pin_memory,
            "timeout": timeout,
            "worker_init_fn": worker_init_fn,
            "multiprocessing_context": multiprocessing_context,
            "prefetch_factor": prefetch_factor,
            "persistent_workers": persistent_workers,
            "pin_memory_device": pin_memory_device,
        }
        workers = Workers(working, generator.initial_seed() if generator else "")
        self._cursor, self._loader = cursor, DrivenLoader(cursor, workers, has_default_remainder)
        size, own = cursor.options.formatter.batch_size, Sampler(self._loader, dataset)
        drops = cursor.options.partition.remainder == "drop" and size is not None
        rest: dict[str, Any] = working | {"collate_fn": collate_fn, "drop_last": drops, "generator": generator}
        super().__init__(cast(Any, dataset), size, sampler=own, **rest)
        for name in ("set_epoch", "seek", "skip", "locate", "state_dict", "load_state_dict"):  # Fabric copies `vars`
            if getattr(type(self), name) is getattr(DataLoader, name):
                vars(self)[name] = getattr(self._loader, name)
        if type(self) is DataLoader:  # Lightning would pass these again to predict, and so batch_size twice
            for name in [name for name in vars(self) if name.startswith("__pl_saved_")]:
                del vars(self)[name]
        if is_a(batch_sampler, "_IndexBatchSamplerWrapper"):  # for a BasePredictionWriter
            vars(self)["batch_sampler"] = batch_sampler
            self._row_numbers = vars(batch_sampler)["seen_batch_indices"] = []

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loader.load_state_dict(state)

    @property
    def position(self) -> int:
        return self._loader.position

    def counts(self) -> dict[str, int]:
        """Of a mixture: how many of the rows before `position` came from each source."""
        return self._loader.counts()

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self._loader.new_loop(self, self._row_numbers)

    @property
    def total_batch_size(self) -> int:
        """Over all ranks, as Accelerate's loaders have it."""
        return self._cursor.options.partition.step

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`accelerator.prepare` asks this first, and returns a loader that says yes as it is."""
        if prepared := on_accelerate.prepare(self._cursor, self.batch_size):
            self._loader.prepared = prepared
        return self._loader.prepared is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            if name in _PARTS and (loader := vars(self).get("_loader")) is not None:
                if on_accelerate.is_skipping():
                    return getattr(on_accelerate.stand_in(self._cursor, loader.new_loop), name)
                if name == "sampler":
                    on_lightning.follow_fabric(self._cursor)
            return super().__getattribute__(name)


def _new_cursor(
    source: Any, batch_size: int | None, shuffle: Any, collate_fn: Any, drop_last: bool, options: dict[str, Any]
) -> Cursor:
    remainder = options.get("remainder")
    if drop_last and remainder not in (None, "drop"):
        raise InvalidArgumentError(f"drop_last=True means remainder='drop', not {remainder!r}. Give only one.")
    if collate_fn and options.get("pad") is not None:
        raise InvalidArgumentError("collate_fn makes the batch, so pad has none to pad. Give only one.")
    options = {"format": "torch", **options, "shuffle": False if shuffle is None else shuffle}
    options["remainder"] = "drop" if drop_last else remainder
    if options.get("rank") is None and options.get("world_size") is None:
        options["rank"] = "auto"
    batch_size = None if batch_size == 1 and options.get("batch_budget") else batch_size
    cursor = cursor_of(source.loader(batch_size, **options))
    cursor.change(formatter=dataclasses.replace(cursor.options.formatter, collate=collate_fn))
    return cursor


def _check(dataset: object, has_another_order: bool) -> None:
    if not isinstance(dataset, Dataset | Mixture):
        raise InvalidArgumentError(f"dataset must come from snapshot.load or mix, not be a {type(dataset).__name__}.")
    if has_another_order:
        raise InvalidArgumentError(
            "This DataLoader keeps an order of its own, so it takes no sampler, batch_sampler or in_order=False. "
            "Use shuffle and rank, or give the dataset to torch.utils.data.DataLoader."
        )
