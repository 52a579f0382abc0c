"""Seeded rows that mostly agree on a shape, as real ones do, and ways to cut them into batches, chunks and streams."""

import collections
import datetime as dt
import decimal
import itertools
import pathlib
import uuid
import zoneinfo

import ml_dtypes
import numpy as np
import pyarrow as pa

from snapshot._format.admission import admit
from snapshot._format.capture import capture_each
from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_rows
from snapshot._format.encode import encode_rows
from snapshot._format.rowtype import RowType

Point = collections.namedtuple("Point", "x y")
OSLO = zoneinfo.ZoneInfo("Europe/Oslo")

JSON_LEAVES = [
    [0, 1, -7],
    [1, 2, 0.5],
    [1, 1.0, -0.0, 2.5, 1e300, float("inf")],
    [1, 0.5, 2**53 + 1],
    [-1, 2**63, 10**30],
    [True, False],
    ["", "a", "null", "é"],
    ["a", "\ud800", "\ufffd\U0010f000", "\ufffd\udfff"],
]
PYTHON_LEAVES = [
    *JSON_LEAVES,
    [b"", b"\xff"],
    ["\ud83d" + "\ude00", 7**6000],
    [decimal.Decimal(text) for text in ("1.5", "100.125", "Infinity", "1e100")],
    [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5), dt.timedelta(1), dt.timedelta.max],
    [dt.datetime(2021, 3, 28, hour, 30, tzinfo=zone) for hour in (1, 2) for zone in (OSLO, dt.UTC)],
    [dt.time(1), dt.time(1, tzinfo=dt.UTC)],
    [uuid.UUID(int=1), uuid.UUID(int=2)],
    [pathlib.Path("a/b"), pathlib.Path("c"), pathlib.PureWindowsPath("c:/d")],
    [np.int64(1), np.int64(2), np.float32(0.5), np.bool_(True), 3],
    [np.datetime64(1, "s"), np.datetime64(1, "D"), np.complex64(1j), np.array(1j, "c8"), ml_dtypes.bfloat16(1)],
    [np.zeros(2), np.ones(3), np.array([]), np.ones((2, 2)), np.arange(2)],
    [{1: "a"}, {}, {2: None, "b": 1, (1, 2): 3.0}],
    [[np.zeros(2), 1], [np.ones(2), None], [np.ones(2), 2.5]],
]


def maker(random, leaves, depth=0):
    """A function that makes values of about one type."""
    choice = random.random() * (0.55 if depth == 0 else 1) + (0.6 if depth > 2 else 0)
    if choice < 0.4:
        keys = {key: maker(random, leaves, depth + 1) for key in random.sample(["a", "b", "c", "[]", ""], 3)}
        lack = random.choice([0, 0.05, 0.5])
        usual = lambda: {key: make() for key, make in keys.items() if random.random() >= lack}  # noqa: E731
    elif choice < 0.52:
        item = maker(random, leaves, depth + 1)
        usual = lambda: [item() for _ in range(random.randrange(3))]  # noqa: E731
    elif choice < 0.6 and leaves is PYTHON_LEAVES:
        x, y = maker(random, leaves, depth + 1), maker(random, leaves, depth + 1)
        builds = random.choice([[tuple], [Point._make], [tuple, Point._make]])
        usual = lambda: random.choice(builds)([x(), y()])  # noqa: E731
    else:
        family = random.choice(leaves)
        values = random.sample(family, random.randint(1, len(family)))
        usual = lambda: random.choice(values)  # noqa: E731
    none, odd = random.choice([0, 0, 0.3]), random.choice([0, 0, 0.1])

    def make():
        if random.random() < none:
            return None
        return random.choice([[], {}, *random.choice(leaves)]) if random.random() < odd else usual()

    return make


def random_rows(random, leaves, count=12):
    make = maker(random, leaves)
    return [make() for _ in range(count)]


def _cut(random, items, share):
    ends = [0, *(end for end in range(1, len(items)) if random.random() < share), len(items)]
    return [items[start:end] for start, end in itertools.pairwise(ends)]


def stored(rows, rules, random=None):
    """The rows that come back, and their type. Without `random` they are one batch."""
    batches = _cut(random, rows, random.choice([0.2, 1])) if random else [rows]
    version, blocks = None, []
    for stream in _cut(random, batches, random.choice([0, 0.5])) if random else [batches]:
        so_far = None
        for batch in stream:
            block, so_far = admit(encode_rows(capture_each(batch), rules.after(so_far)), so_far, rules)
            blocks.append(pa.ipc.read_record_batch(block.serialize(), block.schema))
            published = RowType.from_json(so_far.to_json())
            version = published if version is None else version.widen(published, rules.lenient)
    halves = [half for block in blocks for half in (block.slice(0, 1), block.slice(1))]
    joined = pa.concat_batches([conform_batch(half, version.schema) for half in halves])
    return decode_rows(joined), version
