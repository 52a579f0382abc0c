"""Which rows of a mixture's source a rank reads at once: its own lanes of a whole window, well before most are due."""

import numpy as np

from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.source_order import SourceOrder
from snapshot._read.plan.spans import Stock


class SourceStocks:
    def __init__(self, source: int, order: SourceOrder, own_lanes: Numbers, needed: Numbers) -> None:
        """`needed` has how many rows each lane takes before the mixture stops."""
        self._source, self._order, self._own_lanes, self._needed = source, order, own_lanes, needed[own_lanes]
        self._lanes = len(needed)
        self._is_own = np.bincount(own_lanes, minlength=self._lanes) > 0
        self.held: dict[Stock, Numbers] = {}  # with their ascending places
        self._next = 0  # the place after those that were stocked

    def release_before(self, next_places: Numbers) -> None:
        lowest = int(next_places[self._own_lanes].min())
        self.held = {stock: places for stock, places in self.held.items() if places[-1] >= lowest}
        self._next = max(self._next, lowest)

    def release_all(self) -> None:
        self.held, self._next = {}, 0

    def last_due(self, places: Numbers) -> int | None:
        """The last of these places that is in the rank's own lanes, if it is not in stock yet."""
        is_own = True if len(self._own_lanes) == self._lanes else self._is_own[places % self._lanes]
        last = int(places.max(where=is_own, initial=-1))
        return last if last >= self._next else None

    def find(self, places: Numbers) -> list[tuple[Stock, Numbers, Numbers]]:
        """Stocks that hold the rows at these places: each with which of them it has, and where."""
        found: list[tuple[Stock, Numbers, Numbers]] = []
        missing = np.arange(len(places))
        for stock, held in self.held.items():
            at = held.searchsorted(places)
            is_there = held.take(at, mode="clip") == places
            if is_there.all():  # as they mostly are
                return [*found, (stock, missing, at)]
            if is_there.any():
                found.append((stock, missing[is_there], at[is_there]))
                places, missing = places[~is_there], missing[~is_there]
        wanted, at = np.unique(places, return_inverse=True)  # a rank gets rows of other lanes where a pass ends
        return [*found, (Stock(self._source, self._order.rows_of(wanted)), missing, at)]

    def stock_through(self, last: int) -> None:
        """As one, since a small source may need many passes at once."""
        places, rows, needed = [], [], np.maximum(self._needed, last // self._lanes + 1)
        while (first := self._own_from(self._next)) <= last:
            base, window = self._order.window_at(first)
            self._next = base + window.stop
            depths = np.arange(first // self._lanes, -(-self._next // self._lanes))
            own = (depths[:, None] * self._lanes + self._own_lanes)[depths[:, None] < needed]
            places.append(own[np.searchsorted(own, first) : np.searchsorted(own, self._next)])
            rows.append(self._order.rows_in(window, base, places[-1]))
        self.held[Stock(self._source, np.concatenate(rows))] = np.concatenate(places)

    def _own_from(self, place: int) -> int:
        depth, lane = divmod(place, self._lanes)
        after, number = divmod(int(np.searchsorted(self._own_lanes, lane)), len(self._own_lanes))
        return (depth + after) * self._lanes + int(self._own_lanes[number])
