"""Which rows of a mixture's source a rank reads at once: its own lanes of a whole window, well before most are due."""

import numpy as np

from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.source_order import SourceOrder
from snapshot._read.plan.spans import Stock

_MOST_ROWS = 0.75  # of a source


class SourceStocks:
    def __init__(self, source: int, order: SourceOrder, own_lanes: Numbers, is_own: Numbers) -> None:
        """`is_own` says the same as `own_lanes`, for every lane."""
        self._source, self._order, self._own_lanes, self._is_own = source, order, own_lanes, is_own
        self._lanes = len(is_own)
        self._held: dict[Stock, Numbers] = {}  # with their ascending places
        self._whole: Stock | None = None  # all its rows, which are read in place of those, once for every pass
        self._next = 0  # the place after those that were stocked

    def stocks(self) -> list[Stock]:
        return [self._whole] if self._whole else list(self._held)

    def release_before(self, place: int) -> None:
        self._held = {stock: places for stock, places in self._held.items() if places[-1] >= place}
        self._next = max(self._next, place)

    def release_all(self) -> None:
        self._held, self._whole, self._next = {}, None, 0

    def last_due(self, places: Numbers) -> int | None:
        """The last of these places that is in the rank's own lanes, if it is not in stock yet."""
        is_own = True if len(self._own_lanes) == self._lanes else self._is_own[places % self._lanes]
        last = int(places.max(where=is_own, initial=-1))
        return last if last >= self._next else None

    def find(self, places: Numbers) -> list[tuple[Stock, Numbers, Numbers]]:
        """Stocks that hold the rows at these places: each with which of them it has, and where."""
        found = self._in_held(places)
        if self._whole is None:
            return found
        rows = np.empty_like(places)
        for stock, some, at in found:
            rows[some if len(found) > 1 else slice(None)] = stock.rows[at]
        return [(self._whole, np.arange(len(rows)), rows)]

    def _in_held(self, places: Numbers) -> list[tuple[Stock, Numbers, Numbers]]:
        found: list[tuple[Stock, Numbers, Numbers]] = []
        missing = np.arange(len(places))
        for stock, held in self._held.items():
            at = held.searchsorted(places)
            is_there = held.take(at, mode="clip") == places
            if is_there.all():  # as they mostly are
                return [*found, (stock, missing, at)]
            if is_there.any():
                found.append((stock, missing[is_there], at[is_there]))
                places, missing = places[~is_there], missing[~is_there]
        wanted, at = np.unique(places, return_inverse=True)  # a rank gets rows of other lanes where a pass ends
        return [*found, (Stock(self._source, self._order.rows_of(wanted)), missing, at)]

    def stock_through(self, last: int, needed: Numbers) -> None:
        """As one, since a small source may need many passes at once. Each own lane takes at most `needed` rows."""
        count = self._order.layout().rows
        if self._whole is None and needed.sum(dtype=float) > _MOST_ROWS * count and self._order.fits_a_rank():
            self._whole = Stock(self._source, np.arange(count))
        places, rows, needed = [], [], np.maximum(needed, last // self._lanes + 1)
        while (first := self._own_from(self._next)) <= last:
            base, window = self._order.window_at(first)
            self._next = base + window.stop
            depths = np.arange(first // self._lanes, -(-self._next // self._lanes))
            own = (depths[:, None] * self._lanes + self._own_lanes)[depths[:, None] < needed]
            places.append(own[np.searchsorted(own, first) : np.searchsorted(own, self._next)])
            rows.append(self._order.rows_in(window, base, places[-1]))
        self._held[Stock(self._source, np.concatenate(rows))] = np.concatenate(places)

    def _own_from(self, place: int) -> int:
        depth, lane = divmod(place, self._lanes)
        after, number = divmod(int(np.searchsorted(self._own_lanes, lane)), len(self._own_lanes))
        return (depth + after) * self._lanes + int(self._own_lanes[number])
