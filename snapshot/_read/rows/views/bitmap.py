"""A selection that takes one bit for each row of its base."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh3_64

from snapshot._read.fetch.buffer import grouped
from snapshot._read.plan.randomness import Numbers, running_total

_PAGE = 1 << 16  # bits, which are unpacked together


@dataclass(frozen=True, eq=False)
class Bitmap:
    """It never changes, so threads need no lock: `extended` makes another."""

    rows: int = 0  # of the base
    pages: tuple[bytes, ...] = ()
    before: Numbers = field(default_factory=lambda: np.zeros(1, np.int64))  # the bits set before each page, and in all

    def __len__(self) -> int:
        return int(self.before[-1])

    def to_buffers(self) -> list[bytes]:
        return [np.append(self.rows, self.before).astype("<i8").tobytes(), *self.pages]

    @classmethod
    def from_buffers(cls, buffers: Sequence[bytes]) -> "Bitmap":
        counts = np.frombuffer(buffers[0], "<i8")
        return cls(int(counts[0]), tuple(buffers[1:]), counts[1:])

    def extended(self, mask: Numbers) -> "Bitmap":
        whole, rest = divmod(self.rows, _PAGE)
        bits = np.concatenate([self._bits(whole)[:rest], mask]) if rest else mask
        pages = [bits[start : start + _PAGE] for start in range(0, len(bits), _PAGE)]
        counts = running_total(np.array([np.count_nonzero(page) for page in pages], np.int64))
        packed = [np.packbits(page).tobytes() for page in pages]
        before = np.concatenate([self.before[:whole], self.before[whole] + counts])
        return Bitmap(self.rows + len(mask), (*self.pages[:whole], *packed), before)

    def pick(self, numbers: Numbers) -> Numbers:
        picked = np.empty(len(numbers), np.int64)
        for page, places, _ in grouped(np.searchsorted(self.before, numbers, "right") - 1):
            picked[places] = np.flatnonzero(self._bits(page))[numbers[places] - self.before[page]] + page * _PAGE
        return picked

    def count_before(self, base_rows: Numbers) -> Numbers:
        pages, inside = np.divmod(base_rows, _PAGE)
        counts: Numbers = self.before[pages]
        if len(uneven := np.flatnonzero(inside)):
            for page, places, _ in grouped(pages[uneven]):
                counts[uneven[places]] += np.searchsorted(np.flatnonzero(self._bits(page)), inside[uneven[places]])
        return counts

    def digest(self, rows: int) -> str:
        """Of the bits of the base's first rows."""
        if rows == self.rows:
            return self._digest_of_all
        return self._digest(rows)

    @functools.cached_property
    def _digest_of_all(self) -> str:
        return self._digest(self.rows)

    def _digest(self, rows: int) -> str:
        hasher, (whole, rest) = xxh3_64(), divmod(rows, _PAGE)
        for page in self.pages[:whole]:
            hasher.update(page)
        if rest:
            hasher.update(np.packbits(self._bits(whole)[:rest]).tobytes())
        return hasher.hexdigest()

    def _bits(self, page: int) -> Numbers:
        return np.unpackbits(np.frombuffer(self.pages[page], np.uint8)).view(bool)
