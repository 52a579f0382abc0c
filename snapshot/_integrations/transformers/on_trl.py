"""A snapshot's rows under TRL's `SFTTrainer` and `DPOTrainer`.

They take only Hugging Face's datasets, and tokenise them with `map` and `filter`. So they get a stand-in that writes
those calls down, and the loader makes them on each batch. The rows are TRL's own; their order stays the loader's.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np

from snapshot._format.tokens import ATTENTION_MASK, IGNORED, INPUT_IDS, LOSS_MASKS
from snapshot._integrations.transformers.collate import PACKED_COLUMNS
from snapshot._notices import notice
from snapshot.errors import InvalidArgumentError

Row = dict[str, Any]

# TRL decides by the first row what to do with them all.
_DECIDING = frozenset({"messages", "prompt", "completion", "chosen", "prompt_ids", INPUT_IDS, "position_ids"})


@dataclass(frozen=True)
class Steps:
    """What TRL does to a row."""

    first: Row
    maps: tuple[Callable[[Row], Row], ...] = ()
    filters: tuple[Callable[[Row], bool], ...] = ()

    def __call__(self, stored: Any) -> Row:
        row = _plain(stored)
        if (theirs := _DECIDING & row.keys()) != (expected := _DECIDING & self.first.keys()):
            raise InvalidArgumentError(
                f"TRL needs rows of one form, but the first has {sorted(expected)} and another has {sorted(theirs)}. "
                'Give them the same columns, with loader_options={"map": ...} or when they are saved.'
            )
        for step in self.maps:
            row = step(row)
        return row


@dataclass(frozen=True)
class PreparingCollator:
    steps: Steps
    collate: Callable[[list[Row]], Any]
    keeps_size: bool  # ranks gather a number for each row

    def __call__(self, stored: list[Any]) -> Any:
        rows = list(map(self.steps, stored))
        # A row with no label adds nothing to SFT's loss. A pair with no answer would add a constant to DPO's.
        kept = [row for row in rows if "labels" in row or all(keeps(row) for keeps in self.steps.filters)] or rows
        if len(kept) < len(rows):
            _say_that_pairs_are_left_out()
        return self.collate(list(itertools.islice(itertools.cycle(kept), len(rows))) if self.keeps_size else kept)


@functools.cache
def _say_that_pairs_are_left_out() -> None:
    notice("pairs whose prompt alone fills max_length are left out of their batches, as TRL leaves them out")


class StandIn(datasets.IterableDataset):  # type: ignore[misc]
    """A `Dataset` or a mixture, with the loader's `map` and then TRL's steps."""

    def __init__(self, source: Any, function: Any, steps: Steps | None = None) -> None:
        self.source, self._function, self.is_prepared = source, function, False
        if steps is None:
            first = next(self._stored(), None)
            if not isinstance(first, Mapping):
                raise InvalidArgumentError(
                    f"TRL needs rows that are dicts, such as {{'messages': [...]}}, but the first is {first!r:.80}."
                )
            steps = Steps(_plain(first))
        self.steps = steps

    def _stored(self) -> Iterator[Any]:
        yield from self.source.loader(rank=0, world_size=1, map=self._function)

    def __iter__(self) -> Iterator[Row]:
        yield self.steps(copy.deepcopy(self.steps.first))  # TRL looks at it many times
        yield from map(self.steps, itertools.islice(self._stored(), 1, None))

    def __len__(self) -> int:
        return len(self.source)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return repr(self.source)

    @property
    def column_names(self) -> list[str]:
        return list(next(iter(self)))

    def map(
        self, function: Any, *, fn_kwargs: Any = None, remove_columns: Any = None, batched: Any = None
    ) -> "StandIn":
        if batched:
            raise InvalidArgumentError("A snapshot's rows are prepared one by one, so map takes no batched=True here.")
        removed = [remove_columns] if isinstance(remove_columns, str) else list(remove_columns or ())

        def step(row: Row) -> Row:
            made: Row = function(row, **fn_kwargs or {})
            return {name: value for name, value in (row | made).items() if name not in removed}

        return self._then(maps=(step,))

    def filter(self, function: Any) -> "StandIn":
        return self._then(filters=(function,))

    def shuffle(self, seed: Any = None) -> "StandIn":
        return self

    def _then(self, maps: tuple[Any, ...] = (), filters: tuple[Any, ...] = ()) -> "StandIn":
        steps = self.steps
        return StandIn(self.source, self._function, Steps(steps.first, steps.maps + maps, steps.filters + filters))

    def prepared(self, prepare: Callable[["StandIn"], "StandIn"], args: Any, packing: bool) -> "StandIn":
        """`prepare` is TRL's own, which knows neither our packed rows nor tokenised pairs."""
        columns, rows = self.steps.first.keys(), self
        if self.is_prepared or columns >= PACKED_COLUMNS:
            return self
        if packing:
            raise InvalidArgumentError(
                "packing=True would have TRL copy and reorder all the rows. Tokenise them in save's map, and give the "
                f'trainer ds.pack({args.max_length}, ["input_ids", "labels"], mode="whole") instead.'
            )
        if INPUT_IDS in columns and hasattr(args, "completion_only_loss"):
            unwanted = {"completion_mask"} if args.completion_only_loss is False else set()
            rows = self._then(maps=(functools.partial(_with_labels, LOSS_MASKS - unwanted),))
        rows = self._then(maps=(_plain,)) if "prompt_ids" in columns else prepare(rows)
        rows.is_prepared = True
        return rows


def _plain(row: Mapping[str, Any]) -> Row:
    """A key that only other rows have comes back as None, and TRL asks whether a row has a key."""
    plain = {name: value for name, value in row.items() if value is not None}
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in plain.items()}


def _with_labels(masks: frozenset[str], row: Row) -> Row:
    """Left to itself, TRL would learn the prompt of a tokenised row, and any padding that it has."""
    ids = np.ravel(row[INPUT_IDS])
    labels, is_token = np.ravel(row.get("labels", ids)), np.ravel(row.get(ATTENTION_MASK, np.ones_like(ids))) != 0
    for name in masks & row.keys():
        labels = np.where(np.ravel(row[name]), labels, IGNORED)
    rest = {name: value for name, value in row.items() if name not in LOSS_MASKS}
    return rest | {INPUT_IDS: ids[is_token].tolist(), "labels": labels[is_token].tolist()}
