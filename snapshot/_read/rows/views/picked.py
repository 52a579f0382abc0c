"""Slices, and rows taken by number."""

import functools
import math
import operator
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64

from snapshot._format.rowtype import RowType
from snapshot._notices import notice
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import DEEPEST_RECIPE, Extent, Rows
from snapshot._read.rows.stored import ALL_ROWS
from snapshot._read.rows.views.selected import Selected
from snapshot.errors import InvalidArgumentError

_HASHED_AT_ONCE = 1 << 20


class _Numbered:
    """A selection that lists its rows."""

    def __init__(self, numbers: range | Numbers) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def pick(self, numbers: Numbers) -> Numbers:
        own = self.numbers
        picked: Numbers = numbers * own.step + own.start if isinstance(own, range) else own[numbers]
        return picked

    def count_before(self, base_rows: Numbers) -> Numbers:
        own = self.numbers
        if not isinstance(own, range):
            return np.searchsorted(self._sorted, base_rows)
        own = own if own.step > 0 else own[::-1]
        counts: Numbers = (-((own.start - base_rows) // own.step)).clip(0, len(own))
        return counts

    @functools.cached_property
    def stored_order(self) -> Numbers | None:
        """None if it is in that order already."""
        own = self.numbers
        return None if isinstance(own, range) or (own[1:] >= own[:-1]).all() else np.argsort(own, kind="stable")

    @functools.cached_property
    def _sorted(self) -> Numbers:
        return np.asarray(self.numbers) if self.stored_order is None else self.pick(self.stored_order)

    def digest(self) -> str:
        hasher, count = xxh3_64(), len(self)
        for start in range(0, count, _HASHED_AT_ONCE):
            hasher.update(self.pick(np.arange(start, min(start + _HASHED_AT_ONCE, count))).astype("<i8").tobytes())
        return hasher.hexdigest()


class _Step(NamedTuple):
    """A pick, as it was asked for."""

    kind: type["Picked"]
    key: Any

    def settings(self) -> list[Any]:
        key = self.key
        return [key.start, key.stop, key.step] if isinstance(key, slice) else [key]

    def has_an_end(self) -> bool:
        return not isinstance(self.key, slice) or self.key.stop is not None or _counts_from_the_end(self.key)


class _Progress(NamedTuple):
    settled: _Numbered | None  # the last pick that is known to be complete
    slices: tuple[slice, ...] = ()  # of that, or else of all the base's rows


def _counts_from_the_end(key: slice | Numbers) -> bool:
    return isinstance(key, slice) and any(end is not None and end < 0 for end in (key.start, key.stop, key.step))


class Picked(Selected):
    """A pick of a pick is one pick of their base, so that it shuffles as that does, and a loop of them never nests."""

    def __init__(self, source: Rows, key: slice | Numbers, asked_for: Numbers | None = None) -> None:
        """`asked_for` is what a subclass was given, and found the key by."""
        if isinstance(key, slice):
            key.indices(0)  # raises as a list would, for a step of 0 or a float
            key = slice(*(None if end is None else operator.index(end) for end in (key.start, key.stop, key.step)))
        inner = source if isinstance(source, Picked) else None
        self.base = inner.base if inner else source
        self.parents, self._key = [self.base], key
        step = _Step(type(self), key if asked_for is None else asked_for)
        self.steps: tuple[_Step, ...] = (*inner.steps, step) if inner else (step,)
        self.is_run: bool = isinstance(key, slice) and key.step in (None, 1) and (not inner or inner.is_run)
        self._described: str | None = None
        if isinstance(key, slice):
            among, slices = inner.progress if inner else (None, ())
            self.progress: _Progress = _Progress(among, (*slices, key))
        else:
            numbers = resolved(source, key) if len(key) else key
            self.progress = _Progress(_Numbered(inner.selection()[0].pick(numbers) if inner else numbers))

    def over(self, parents: Sequence[Rows]) -> Rows:
        return functools.reduce(lambda rows, step: step.kind(rows, step.key), self.steps, parents[0])

    def recipe(self) -> list[Any]:
        steps, recipe = [[step.kind.__name__, step.settings()] for step in self.steps], self.base.recipe()
        for own in steps[:DEEPEST_RECIPE]:
            recipe = [*own, recipe]
        return recipe + steps[DEEPEST_RECIPE:]

    def selection(self) -> tuple[_Numbered, bool]:
        (among, slices), is_complete = self.progress, True
        if among is None:
            count, is_complete = self.base.extent()
            among = _Numbered(range(count))
        for key in slices:
            if not is_complete and _counts_from_the_end(key):
                among = _Numbered(range(0))
            else:
                is_complete = is_complete or (key.stop is not None and key.stop <= len(among))
                among = _Numbered(among.numbers[key])
        if slices and is_complete:
            self.progress = _Progress(among)
        return among, is_complete

    def has_an_end(self) -> bool:
        return any(step.has_an_end() for step in self.steps) or super().has_an_end()

    def wait_for(self, count: float = math.inf, stop: threading.Event | None = None) -> Extent:
        if count and _counts_from_the_end(self._key) and not self.poll().is_complete:
            notice(f"a slice that counts from the end of {self.name()} waits for the save to finish")
        return super().wait_for(count, stop)

    def is_in_stored_order(self) -> bool:
        return self.selection()[0].stored_order is None and self.base.is_in_stored_order()

    def row_type(self, as_of: int | None = None) -> RowType:
        return super().row_type(None if _counts_from_the_end(self._key) else as_of)

    def from_stored_order(self, numbers: Numbers) -> Numbers:
        selection = self.selection()[0]
        if isinstance(selection.numbers, range):
            return numbers if selection.numbers.step > 0 else len(selection) - 1 - numbers
        return numbers if selection.stored_order is None else selection.stored_order[numbers]

    def describe(self, first: int | None = None) -> str:
        if first is None:
            self._described = self._described or self._describe(self.selection()[0], None)
            return self._described
        if not first:
            return "no rows yet"
        numbers = self.selection()[0].numbers[:first]
        highest = max(numbers[0], numbers[-1]) if isinstance(numbers, range) else int(numbers.max())
        return self._describe(_Numbered(numbers), highest + 1)

    def _describe(self, selection: _Numbered, of_base: int | None) -> str:
        numbers, base = selection.numbers, self.base.describe(of_base)
        if self.is_run and isinstance(numbers, range):
            own = f"{numbers.start}:{numbers.stop}"
        else:
            own = f"{len(numbers)} taken, {selection.digest()}"
        return own if base == ALL_ROWS else f"{own} of {base}"


def as_numbers(indices: Any, rows: Rows | None = None) -> Numbers:
    """Row numbers from what a caller gave. With `rows`, a boolean mask of them will do."""
    picks = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
    if rows is not None and picks.ndim == 1 and picks.dtype == bool:
        if len(picks) != (count := rows.wait_for(len(picks) + 1).rows):
            raise InvalidArgumentError(f"The mask has {len(picks):,} values for {count:,} rows. Give one for each row.")
        return np.flatnonzero(picks)
    if picks.ndim != 1 or (picks.size and picks.dtype.kind not in "iu"):
        raise InvalidArgumentError(f"Rows are picked by a list of whole numbers, not {picks.dtype} {picks.shape}.")
    if picks.size and picks.max() >= 2**63:
        raise IndexError(f"There is no row {picks.max()}.")
    return picks.astype(np.int64)


def resolved(rows: Rows, picks: Numbers) -> Numbers:
    """Some numbers, which may count from the end, after waiting for their rows."""
    low, high = int(picks.min()), int(picks.max())
    count = rows.wait_for(high + 1 if low >= 0 else math.inf).rows
    if any(version.follows for version in rows.versions()):
        rows.check()
    if high >= count or low < -count:
        raise IndexError(f"There is no row {high if high >= count else low}: there are {count:,}.")
    return picks if low >= 0 else picks % count
