"""Telling the user when a loader's settings waste the store's bytes or mix poorly, and what cures it."""

import math

from snapshot._format.messages import BLOCK_BYTES
from snapshot._read.options import LoaderOptions, auto_bytes
from snapshot._read.plan.layout import Layout
from snapshot._read.plan.window import BlockWindow, Window

_WASTEFUL = 2  # times a rank's share
_SMALL_BYTES = 1 << 20  # not worth a word
_ENOUGH_PLACES = 32
_CONTIGUOUS = "contiguous=True (--contiguous) gives each rank one run of the rows"
_AUTO = 'shuffle_bytes="auto" sizes the buffer for the ranks'
_CACHE = "cache= keeps the blocks on a disk for the ranks of one machine"


def advice_on(options: LoaderOptions, layout: Layout, window: Window, is_remote: bool) -> str | None:
    """`window` is one of those that the loader will read."""
    partition, blocks = options.partition, int(layout.block_counts.sum())
    if layout.sizes.sum() <= _SMALL_BYTES or blocks <= _WASTEFUL:
        return None
    if isinstance(window, BlockWindow):
        return _on_a_block_shuffle(options, layout, window, is_remote)
    if not is_remote or options.contiguous:
        return None
    if options.shuffle:
        rows = (window.stop - window.start) / partition.world_size
        times = -math.expm1(-rows / blocks) * layout.rows / rows
        cure = "shuffle=True fetches each block once, and cache= keeps them on a disk"
    else:
        times = min(1 + layout.rows / blocks / partition.batch, partition.world_size)
        cure = _CONTIGUOUS
    return _fetching(times, cure) if times > _WASTEFUL else None


def _on_a_block_shuffle(options: LoaderOptions, layout: Layout, whole: BlockWindow, is_remote: bool) -> str | None:
    partition, (window, bands) = options.partition, whole.first_band()
    pieces, ranks = window.pieces, partition.world_size / bands
    can_grow = options.shuffle_bytes < auto_bytes(partition) and whole.stop - whole.start < layout.rows
    # A coarse window's pieces are runs of blocks, which lanes cut apart.
    count = max(len(pieces), int(pieces["size"].sum()) // BLOCK_BYTES * window.is_coarse)
    places = count / ranks + 1 if window.has_lanes else count / min(ranks, 1)
    if window.has_lanes and 2 * places < min(partition.batch, _ENOUGH_PLACES):
        cure = _AUTO if can_grow else 'there are few blocks for so many ranks, and shuffle="exact" mixes every row'
        return (
            f"a rank's batch of {partition.batch} rows draws on only about {places:.0f} places in the data, which "
            f"mixes sorted data poorly; {cure}"
        )
    times = pieces["rows"].sum() / pieces["count"].sum() * min(places / count * ranks, max(ranks, 1))
    if not is_remote or times <= _WASTEFUL:
        return None
    return _fetching(times, _AUTO if can_grow else _CACHE)


def advice_on_a_mixture(options: LoaderOptions, sources: list[tuple[float, int, int]]) -> str | None:
    """Given each remote source's share of the rows, its bytes, and those of its window."""
    ranks = options.partition.world_size
    if options.contiguous or options.shuffle == "exact" or sum(size for _, size, _ in sources) <= _SMALL_BYTES:
        return None
    if not options.shuffle:
        times, cure = float(ranks), _CONTIGUOUS
    else:
        blocks = [(share, max(min(size, window), 1) / BLOCK_BYTES) for share, size, window in sources]
        times = sum(share * min(1 + ranks / count, ranks) for share, count in blocks)
        cure = _AUTO if options.shuffle_bytes < auto_bytes(options.partition, options.sources) else _CACHE
    return _fetching(times, cure) if times > _WASTEFUL else None


def _fetching(times: float, cure: str) -> str:
    return f"each rank will fetch about {times:.0f} times its share of the bytes from the store; {cure}"
