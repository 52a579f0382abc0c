"""Different texts in a CSV column that become one float, as the ids 2301.10010 and 2301.1001 do."""

import sys
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DIGITS_IN_A_FLOAT = 15
_LONG_ONES_TRIED = 8  # in each block


@dataclass
class Spellings:
    """How a column writes its numbers. A program writes them in one way, and then the values need no comparing."""

    fewest_decimals: int = sys.maxsize
    most_padded_decimals: int = 0  # among those that end in 0
    loses_digits: bool = False

    @property
    def may_collide(self) -> bool:
        return self.loses_digits or self.most_padded_decimals > self.fewest_decimals

    def add_integers(self) -> None:
        self.fewest_decimals = 0

    def add_fractions(self, texts: pa.Array) -> None:
        """Each has a decimal point."""
        lengths = pc.binary_length(texts).to_numpy()
        decimals = lengths - pc.find_substring(texts, ".").to_numpy() - 1
        self.fewest_decimals = min(self.fewest_decimals, int(decimals.min()))
        ends_in_zero = pc.ends_with(texts, "0").to_numpy(zero_copy_only=False)
        if len(padded := np.flatnonzero(ends_in_zero & (decimals > self.most_padded_decimals))):
            plain = pc.match_substring_regex(texts.take(padded), r"\.\d+$").to_numpy(zero_copy_only=False)
            self.most_padded_decimals = int(decimals[padded[plain]].max(initial=self.most_padded_decimals))
        for index in np.flatnonzero(lengths > _DIGITS_IN_A_FLOAT + 1)[:_LONG_ONES_TRIED].tolist():
            self.loses_digits |= _loses_digits(texts[index].as_py())


def _loses_digits(text: str) -> bool:
    decimals = text.partition(".")[2]
    return decimals.isdecimal() and text not in (repr(float(text)), f"{float(text):.{len(decimals)}f}")


class Collisions:
    """Looks among a column's distinct texts for two that are one number."""

    def __init__(self) -> None:
        self._texts: list[pa.Array] = []
        self.size = self._size_compared = 0
        self.pair: tuple[str, str] | None = None

    def add(self, texts: pa.Array) -> None:
        self._texts.append(texts)
        self.size += texts.nbytes
        if self.size >= 2 * self._size_compared:
            self.compare()

    def compare(self) -> None:
        if self.pair or not self._texts:
            return
        texts = pc.unique(pa.chunked_array(self._texts))
        numbers = pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy()
        order = np.argsort(numbers, kind="stable")
        ordered = numbers[order]
        same = np.flatnonzero((np.diff(ordered.view(np.int64)) == 0) & np.isfinite(ordered[1:]))
        if len(same):
            self.pair = texts[order[same[0]]].as_py(), texts[order[same[0] + 1]].as_py()
        self._texts = [texts]
        self.size = self._size_compared = texts.nbytes
