"""What the snapshots in `format-1/` hold. They were written once, by running this module, and are never rewritten."""

import contextlib
import datetime
import decimal
import itertools
import json
import pathlib

import ml_dtypes
import numpy as np

import snapshot

FOLDER = pathlib.Path(__file__).with_name("format-1")
CODECS = ["zstd", "snappy", "gzip", "none"]


def row(i):
    return {
        "id": i,
        "big": 2**64 - 1 - i,
        "text": None if i < 3 else f"é{i}",
        "bytes": bytes([i, 255]),
        "when": datetime.datetime(2020, 1, 1 + i, tzinfo=datetime.UTC),
        "price": decimal.Decimal(i) / 4,
        "pair": (i % 2 == 0, [0.5] * (i % 3)),
        "fixed": np.full((2, 2), i, ml_dtypes.bfloat16),
        "ragged": np.arange(2 if i < 5 else i, dtype=np.uint16),
        "any_shape": np.full((1,) * (i % 3), i, np.complex64),
    }


ROWS = list(map(row, range(8)))
PUSHED = list(range(70))  # in enough commits to be read through summaries


def write():
    for codec in CODECS:
        snapshot.save(iter(ROWS), FOLDER / codec, compression=codec, chunk_bytes=700, metadata={"codec": codec})
        snapshot.clean(FOLDER / codec)
    versions = FOLDER / "versions"
    snapshot.save(["replaced"], versions)
    with snapshot.Writer(versions, mode="overwrite") as writer:
        for number in PUSHED:
            writer.write(number)
            if number < 62:
                writer.flush()
    snapshot.save([70.5], versions, mode="append")
    snapshot.clean(versions)
    with snapshot.load(versions, version=2).shared("team", shuffle=True, seed=1) as rows:
        taken = list(itertools.islice(rows, 11))
        state = rows.state_dict()
    (FOLDER / "shared.json").write_text(json.dumps({"state": state, "taken": taken}) + "\n")
    with contextlib.suppress(KeyboardInterrupt):
        snapshot.save(interrupted(), FOLDER / "cancelled")
    snapshot.cancel(FOLDER / "cancelled")


def interrupted():
    yield from range(5)
    raise KeyboardInterrupt


if __name__ == "__main__":
    write()
