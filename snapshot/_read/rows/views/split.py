"""Parts of a dataset, each row in one of them: by its number, or by its value in a column."""

import datetime
import decimal
import functools
import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from snapshot._format import kinds
from snapshot._format.decode import decode_column
from snapshot._read.fetch.buffer import grouped
from snapshot._read.fetch.projection import column_of
from snapshot._read.plan.portions import WHOLE, other_side, place_of, portion, ratio_of
from snapshot._read.plan.randomness import Numbers, hashes, key_of
from snapshot._read.plan.sorting import distinct
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.condition import Condition
from snapshot._read.rows.views.filtered import Filtered
from snapshot._read.rows.views.selected import Selected
from snapshot.errors import InvalidArgumentError

_PERIOD = 128  # rows; a part is at most a quarter of this from its share
_PATTERNS = 2048

_Ratio = tuple[int, int]  # and its phase


def split(rows: Rows, shares: Any, seed: int, by: str | None) -> dict[str, Rows]:
    """The parts are dealt in the order of their names, so the order of the dict does not matter."""
    _check_shares(shares)
    names = sorted(shares)
    parts: dict[str, Rows] = {}
    if by is not None:
        key = key_of(seed, "split by", _depth(rows))
        edges = [0, *itertools.accumulate(float(shares[name]) for name in names[:-1]), math.inf]
        for number, name in enumerate(names):
            parts[name] = Filtered(rows, _ByValue(by, key, edges[number], edges[number + 1]))
    else:
        rest: list[_Ratio] = []
        for number, name in enumerate(names):
            left = math.fsum(shares[later] for later in names[number:])
            own = ratio_of(float(shares[name]), left), key_of(seed, "phase", number) % WHOLE
            parts[name] = _Part(rows, key_of(seed, "split"), [*rest], own if name != names[-1] else (WHOLE, 0))
            rest.append(other_side(*own))
    return {name: parts[name] for name in shares}


def _check_shares(shares: Any) -> None:
    example = 'such as {"train": 0.98, "test": 0.02}'
    if not isinstance(shares, Mapping) or not shares or not all(isinstance(name, str) for name in shares):
        raise InvalidArgumentError(f"split takes a dict of names and shares, {example}, not {shares!r}.")
    for name, share in shares.items():
        if isinstance(share, bool) or not isinstance(share, numbers.Real) or not float(share) > 0:
            raise InvalidArgumentError(f"The share of {name!r} must be a number above 0, not {share!r}.")
    if not math.isclose(total := math.fsum(shares.values()), 1, abs_tol=1e-6):
        raise InvalidArgumentError(f"The shares add up to {total:g}, not 1. Give fractions, {example}.")


def _depth(rows: Rows) -> int:
    """A part that is split again needs other hashes, or all its values would fall on one side."""
    is_a_part = isinstance(rows, Filtered) and isinstance(rows.condition, _ByValue)
    return is_a_part + max(map(_depth, rows.parents), default=0)


class _Part(Selected):
    def __init__(self, base: Rows, key: int, earlier: list[_Ratio], own: _Ratio) -> None:
        self.parents, self.base, self._rule = [base], base, (key, earlier, own)
        self._last: _Periodic | None = None

    def over(self, parents: Sequence[Rows]) -> Rows:
        return _Part(parents[0], *self._rule)

    def selection(self) -> tuple["_Periodic", bool]:
        (count, is_complete), last = self.base.extent(), self._last
        if last is None or last.base_rows != count:
            self._last = last = _Periodic(count, *self._rule)
        return last, is_complete

    def describe(self, first: int | None = None) -> str:
        selection = self.selection()[0]
        of_base = first and int(selection.pick(np.array([first - 1]))[0]) + 1
        count = len(selection) if first is None else first
        return f"{count} of split {key_of(repr(self._rule)):016x} of {self.base.describe(of_base)}"

    def settings(self) -> list[Any]:
        return list(self._rule)


class _Periodic:
    """In each period, the parts get their counts in closed form, and a pattern says which rows those are."""

    def __init__(self, base_rows: int, key: int, earlier: list[_Ratio], own: _Ratio) -> None:
        self.base_rows, self._key, self._earlier, self._own = base_rows, key, earlier, own
        self._count = int(self.count_before(np.array([base_rows]))[0])

    def __len__(self) -> int:
        return self._count

    def _totals(self, periods: Numbers) -> tuple[Numbers, Numbers]:
        """Before each period: the rows that the earlier parts leave, and this part's."""
        left = periods * _PERIOD
        for ratio in self._earlier:
            left = portion(left, *ratio)
        return left, portion(left, *self._own)

    def _tables(self, periods: Numbers) -> tuple[Numbers, Numbers, list[tuple[Numbers, "_Slots"]]]:
        """This part's rows before each period, each period's pattern, and the periods that share a table."""
        (left, own), (left_after, own_after) = self._totals(periods), self._totals(periods + 1)
        patterns = (hashes(periods, self._key) % np.uint64(_PATTERNS)).view(np.int64)
        groups = grouped((_PERIOD - (left_after - left)) * 256 + own_after - own)
        return own, patterns, [(places, _slots(self._key, *divmod(run, 256))) for run, places, _ in groups]

    def count_before(self, base_rows: Numbers) -> Numbers:
        periods, inside = np.divmod(base_rows, _PERIOD)
        counts, patterns, tables = self._tables(periods)
        for places, slots in tables:
            counts[places] += slots.count_before[patterns[places], inside[places]]
        return counts

    def pick(self, numbers: Numbers) -> Numbers:
        places = numbers
        for ratio in reversed([*self._earlier, self._own]):
            places = place_of(places, *ratio)
        periods, which = distinct(places // _PERIOD)
        before, patterns, tables = self._tables(periods)
        kept, firsts, count = [], np.empty_like(before), 0
        for some, slots in tables:
            kept.append(slots.rows[patterns[some]].ravel())
            firsts[some] = count + np.arange(len(some)) * slots.rows.shape[1]
            count += len(kept[-1])
        rows: Numbers = (periods * _PERIOD)[which] + np.concatenate(kept)[(firsts - before)[which] + numbers]
        return rows


class _Slots(NamedTuple):
    """For each pattern: the rows of a period that a part has, and how many of them lie before each row."""

    rows: Numbers
    count_before: Numbers


@functools.lru_cache(32)
def _slots(key: int, first: int, count: int) -> _Slots:
    """A pattern gives each row of a period a slot, and each part has a run of the slots."""
    is_own = (first <= _patterns(key)) & (_patterns(key) < first + count)
    rows = np.nonzero(is_own)[1].astype(np.uint8).reshape(_PATTERNS, count)
    return _Slots(rows, np.cumsum(is_own, 1, np.uint8) - is_own)


@functools.lru_cache(8)
def _patterns(key: int) -> Numbers:
    bits = hashes(np.arange(_PATTERNS * _PERIOD), key_of(key, "patterns"))
    return np.argsort(bits.reshape(_PATTERNS, _PERIOD)).astype(np.uint8)


class _ByValue(Condition):
    """A value hashes alike however its column is widened later, so that an append moves no row."""

    def __init__(self, column: str, key: int, low: float, high: float) -> None:
        self.columns, self._rule = [column], (column, key, low, high)

    def settings(self) -> Any:
        return self._rule

    def mask(self, batches: list[pa.RecordBatch], first: int) -> Numbers:
        name, key, low, high = self._rule
        digests = np.concatenate([_digests(*column_of(batch, name)) for batch in batches])
        points = (hashes(digests, key) >> np.uint64(11)) / 2.0**53
        kept: Numbers = (low <= points) & (points < high)
        return kept


def _digests(column: pa.Array, field: pa.Field) -> Numbers:
    if pa.types.is_integer(field.type) and not column.null_count:
        return kinds.as_numpy(column).astype(np.uint64)
    return np.fromiter(map(_digest, decode_column(column, field)), np.uint64, len(column))


def _digest(value: Any) -> int:
    if isinstance(value, str):
        return xxh3_64_intdigest(value.encode(errors="surrogatepass"))
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return _digest(value.tolist())
    if isinstance(value, int | float | decimal.Decimal) and math.isfinite(value) and value == int(value):
        return int(value) % 2**64
    if isinstance(value, dict):
        value = sorted(_digest((key, item)) for key, item in value.items() if item is not None)
    if isinstance(value, list | tuple):
        return xxh3_64_intdigest(np.fromiter(map(_digest, value), "<u8", len(value)).tobytes())
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC)
    if isinstance(value, decimal.Decimal):
        value = float(value)
    if hasattr(value, "tobytes"):  # an image
        value = value.tobytes()
    return xxh3_64_intdigest(value if isinstance(value, bytes) else str(value).encode())
