"""Which rows of a mixture's source a rank reads at once: its own lanes of a whole window, well before most are due."""

from typing import NamedTuple

import numpy as np

from snapshot._read.plan.orders import rows_at
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.source_order import SourceOrder
from snapshot._read.plan.spans import Stock

_WORTH_HOLDING = 0.75  # of a source: a rank that is to take so many rows may as well read all


class _Held(NamedTuple):
    places: Numbers  # ascending
    stock: Stock
    where: Numbers | None  # each is in the stock, unless that has just these
    may_give_way: bool  # to a stock of its last rows, which is of use only if more are to be read


class SourceStocks:
    def __init__(self, source: int, order: SourceOrder, own_lanes: Numbers, is_own: Numbers) -> None:
        """`is_own` says the same as `own_lanes`, for every lane."""
        self._source, self._order, self._own_lanes, self._is_own = source, order, own_lanes, is_own
        self._lanes = len(is_own)
        self._held: list[_Held] = []
        self._whole: Stock | None = None  # all its rows, where they are read once for every pass
        self._next = 0  # the place after those that were stocked
        self._released = 0  # and after those that were let go

    def stocks(self) -> list[Stock]:
        return [self._whole] if self._whole else [held.stock for held in self._held]

    def release_before(self, place: int) -> None:
        self._held = [self._from(place, held) for held in self._held if held.places[-1] >= place]
        self._next, self._released = max(self._next, place), place

    def _from(self, place: int, held: _Held) -> _Held:
        """One that is to last for two more spans at most gives way to its rest, so it is gone when the next comes."""
        before, first = held.places.searchsorted([self._released, place]).tolist()
        if not held.may_give_way or len(held.places) - first > min(2 * (first - before), first):
            return held
        return _Held(held.places[first:], Stock(self._source, held.stock.rows[first:], held.stock), None, False)

    def release_all(self) -> None:
        self._held, self._whole, self._next = [], None, 0

    def last_due(self, places: Numbers) -> int | None:
        """The last of these places that is in the rank's own lanes, if it is not in stock yet."""
        is_own = True if len(self._own_lanes) == self._lanes else self._is_own[places % self._lanes]
        last = int(places.max(where=is_own, initial=-1))
        return last if last >= self._next else None

    def find(self, places: Numbers) -> list[tuple[Stock, Numbers, Numbers]]:
        """Stocks that hold the rows at these places: each with which of them it has, and where."""
        found: list[tuple[Stock, Numbers, Numbers]] = []
        missing = np.arange(len(places))
        for held, stock, where, _ in self._held:
            at = held.searchsorted(places)
            is_there, at = held.take(at, mode="clip") == places, at if where is None else where.take(at, mode="clip")
            if is_there.all():  # as they mostly are
                return [*found, (stock, missing, at)]
            if is_there.any():
                found.append((stock, missing[is_there], at[is_there]))
                places, missing = places[~is_there], missing[~is_there]
        rows = self._order.rows_of(places)  # a rank gets some of other lanes where a pass ends
        stock, at = (self._whole, rows) if self._whole else (Stock(self._source, rows), np.arange(len(rows)))
        return [*found, (stock, missing, at)]

    def stock_through(self, last: int, needed: Numbers) -> None:
        """As one, since a small source may need many passes at once. Each own lane takes at most `needed` rows."""
        count = self._order.layout().rows
        if self._whole is None and needed.sum(dtype=float) > _WORTH_HOLDING * count and self._order.fits_a_rank():
            self._whole = Stock(self._source, np.arange(count))
        places, rows, needed = [], [], np.maximum(needed, last // self._lanes + 1)
        while (first := self._own_from(self._next)) <= last:
            base, window = self._order.window_at(first)
            self._next = base + window.stop
            depths = np.arange(first // self._lanes, -(-self._next // self._lanes))
            own = (depths[:, None] * self._lanes + self._own_lanes)[depths[:, None] < needed]
            places.append(own[np.searchsorted(own, first) : np.searchsorted(own, self._next)])
            rows.append(rows_at(self._order.rows, window, places[-1] - base))
        held, wanted = np.concatenate(places), np.concatenate(rows)
        if self._whole:
            self._held.append(_Held(held, self._whole, wanted, False))
        else:
            self._held.append(_Held(held, Stock(self._source, wanted), None, self._next // self._lanes < needed.max()))

    def _own_from(self, place: int) -> int:
        depth, lane = divmod(place, self._lanes)
        after, number = divmod(int(np.searchsorted(self._own_lanes, lane)), len(self._own_lanes))
        return (depth + after) * self._lanes + int(self._own_lanes[number])
