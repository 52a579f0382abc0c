"""Different texts in a CSV column that become one float, as the ids 2301.10010 and 2301.1001 do."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DIGITS_IN_A_FLOAT = 15
_LONG_ONES_TRIED = 8  # in each block
_MOST_BYTES_COMPARED = 128 << 20
_ARXIV_ID = r"^(1[5-9]|[23]\d)(0[1-9]|1[0-2])\.\d{5}$|^1[0-4](0[1-9]|1[0-2])\.\d{4}$"


@dataclass
class Spellings:
    """How a column writes its numbers. A program writes them in one way, and then the values need no comparing."""

    fewest_decimals: int = sys.maxsize
    most_padded_decimals: int = 0  # among those that end in 0
    loses_digits: bool = False
    may_be_arxiv_ids: bool = True

    @property
    def may_collide(self) -> bool:
        return self.loses_digits or self.most_padded_decimals > self.fewest_decimals

    @property
    def are_arxiv_ids(self) -> bool:
        """Of which one ends in 0. All have five digits since 2015, so no other would collide with it."""
        return self.may_be_arxiv_ids and self.most_padded_decimals == 5

    def add_integers(self) -> None:
        self.may_be_arxiv_ids = False

    def add_fractions(self, texts: pa.Array) -> None:
        """Each has a decimal point."""
        if self.may_be_arxiv_ids:
            self.may_be_arxiv_ids = not pc.match_substring_regex(texts, _ARXIV_ID).false_count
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


def colliding(names: Iterable[str], blocks: Iterable[Mapping[str, pa.Array]]) -> set[str]:
    """Those of the float columns in which two texts are one number."""
    searches = {name: _SpellingSearch() for name in names}
    for block in blocks:
        unsettled = {name: search for name, search in searches.items() if not search.found}
        if not unsettled or sum(search.size for search in searches.values()) > _MOST_BYTES_COMPARED:
            break
        for name in unsettled.keys() & block.keys():
            unsettled[name].add(block[name])
    return {name for name, search in searches.items() if search.compare()}


class _SpellingSearch:
    """Looks among a column's distinct texts for two that are one number. Nobody means 2 and 2.0 to differ."""

    def __init__(self) -> None:
        self._texts: list[pa.Array] = []
        self.size = self._size_compared = 0
        self.found = False

    def add(self, texts: pa.Array) -> None:
        texts = texts.filter(pc.match_substring_regex(texts, r"^-?\d+[.,]0*[1-9]\d*$"))
        self._texts.append(texts)
        self.size += texts.nbytes
        if self.size >= 2 * self._size_compared:
            self.compare()

    def compare(self) -> bool:
        if self._texts and not self.found:
            texts = pc.unique(pc.replace_substring(pa.chunked_array(self._texts), ",", "."))
            self.found = len(pc.unique(texts.cast(pa.float64()))) < len(texts)
            self._texts = [texts]
            self.size = self._size_compared = texts.nbytes
        return self.found
