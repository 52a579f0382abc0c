"""A true permutation, which depends on the number of rows alone and takes no memory."""

import functools

import numpy as np

from snapshot._read.plan.layout import Layout
from snapshot._read.plan.randomness import Numbers, hashes, key_of, permutation
from snapshot._read.plan.window import Computed, Window

_SORTED_UP_TO = 1 << 16  # a cipher over few bits reaches few of the permutations
_ROUNDS = 6


class ExactShuffle:
    """Its windows only pace the reading. Each reads every block that holds one of its rows."""

    def __init__(self, layout: Layout, epoch_key: int, shuffle_bytes: int) -> None:
        weight = max(int(layout.weights(shuffle_bytes).sum()), 1)
        self._key, self._rows_in_a_window = key_of(epoch_key, "exact"), max(layout.rows * shuffle_bytes // weight, 1)

    def window_at(self, position: int, layout: Layout) -> Window:
        stop = min(position + self._rows_in_a_window, layout.rows)
        return Computed(position, stop, functools.partial(_permuted, layout.rows, self._key))


def _permuted(count: int, key: int, positions: Numbers) -> Numbers:
    if count <= _SORTED_UP_TO:
        return _small_permutation(count, key).take(positions)
    bits = (count - 1).bit_length()
    rows = _enciphered(positions, bits, key)
    outside = np.flatnonzero(rows >= count)
    while len(outside):  # following a number's cycle leads back into the range
        rows[outside] = _enciphered(rows[outside], bits, key)
        outside = outside[rows[outside] >= count]
    return rows


_small_permutation = functools.lru_cache(4)(permutation)


def _enciphered(numbers: Numbers, bits: int, key: int) -> Numbers:
    """A Feistel network, whose halves differ by a bit if need be."""
    high_bits, low_bits = bits // 2, bits - bits // 2
    high, low = numbers >> low_bits, numbers & ((1 << low_bits) - 1)
    for round_ in range(_ROUNDS):
        high ^= (hashes(low, key_of(key, round_)) >> np.uint64(64 - high_bits)).view(np.int64)
        high, low, high_bits, low_bits = low, high, low_bits, high_bits
    enciphered: Numbers = high << low_bits | low
    return enciphered
