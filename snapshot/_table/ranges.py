"""Sets of numbers, as sorted half-open ranges that do not touch."""

from collections.abc import Iterable

Range = tuple[int, int]


def merged(ranges: Iterable[Range]) -> list[Range]:
    result: list[Range] = []
    for start, stop in sorted(ranges):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(stop, result[-1][1])
        elif start < stop:
            result.append((start, stop))
    return result


def gaps(ranges: Iterable[Range], limit: int) -> list[Range]:
    """What the ranges leave of [0, limit)."""
    edges = [0, *(min(edge, limit) for range_ in merged(ranges) for edge in range_), limit]
    return [(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop]


def count(ranges: Iterable[Range]) -> int:
    return sum(stop - start for start, stop in ranges)


def reach(ranges: list[Range]) -> int:
    """The first number that is not in them."""
    return ranges[0][1] if ranges and ranges[0][0] == 0 else 0
