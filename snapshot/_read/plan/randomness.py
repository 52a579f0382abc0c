"""Randomness made of hashes alone, so that no release of NumPy can change an order."""

import hashlib
from typing import Any, TypeAlias

import numpy as np

Numbers: TypeAlias = np.ndarray[Any, Any]  # of int64

GOLDEN = 0x9E3779B97F4A7C15  # 0.618 of 2**64

# A sort key is a run's number, then hash bits, then the item's place in its run.
_RUN_BITS, _PLACE_BITS = 6, 32
_RUNS_IN_A_SORT = 1 << _RUN_BITS
_NUMBERS_IN_A_SORT = 1 << 17  # more would leave the processor's cache


def key_of(*parts: int | str) -> int:
    """64 bits that depend on every part and on its place, so (1, 0) and (0, 1) are unrelated."""
    return int.from_bytes(hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest(), "little")


def hashes(numbers: Numbers, key: int) -> Numbers:
    """Those outputs of SplitMix64 seeded with `key`. Distinct numbers never tie."""
    bits = numbers.astype(np.uint64)
    bits *= np.uint64(GOLDEN)
    bits += np.uint64(key)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def permutation(count: int, key: int) -> Numbers:
    return np.argsort(hashes(np.arange(count), key))


def running_total(counts: Numbers) -> Numbers:
    """The sum before each count, and then the whole sum."""
    totals = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=totals[1:])
    return totals


def runs(firsts: Numbers, counts: Numbers) -> Numbers:
    """Each run of `count` numbers from `first`, end to end."""
    before = running_total(counts)
    numbers: Numbers = np.repeat(firsts - before[:-1], counts)
    numbers += np.arange(before[-1])
    return numbers


def shuffled_runs(firsts: Numbers, counts: Numbers, key: int, part: tuple[Numbers, Numbers] | None = None) -> Numbers:
    """Like `runs`, with each run permuted, whatever others come with it. `part` keeps a (start, count) of each."""
    done = [np.empty(0, np.int64)]
    step = min(max(_NUMBERS_IN_A_SORT * len(firsts) // (int(counts.sum()) + 1), 1), _RUNS_IN_A_SORT)
    for at in range(0, len(firsts), step):
        some = slice(at, at + step)
        sizes = counts[some]
        numbers, bases = runs(firsts[some], sizes), np.repeat(firsts[some], sizes)
        keys = hashes(numbers, key)
        keys >>= np.uint64(_RUN_BITS + _PLACE_BITS)
        keys <<= np.uint64(_PLACE_BITS)
        keys |= np.repeat(np.arange(len(sizes), dtype=np.uint64) << np.uint64(64 - _RUN_BITS), sizes)
        numbers -= bases
        keys |= numbers.view(np.uint64)
        keys.sort()
        keys &= np.uint64((1 << _PLACE_BITS) - 1)
        bases += keys.view(np.int64)
        if part is not None and part[1][some].sum() < len(bases):
            bases = bases[runs(running_total(sizes)[:-1] + part[0][some], part[1][some])]
        done.append(bases)
    return np.concatenate(done)
