"""What the snapshots in `format-2/` hold. They were written once, by running this module, and are never rewritten."""

import json
import pathlib

import numpy as np

import snapshot
from tests.golden.format_1 import CODECS, ROWS

FOLDER = pathlib.Path(__file__).with_name("format-2")
DOCUMENTS = [[i, 300] * (i % 4) for i in range(70)]  # in enough commits to be read through summaries
EXACT = [{"a": 1, "b": 0.5}, {"b": 2}, {"a": "text", "c": None}]


def large_row(i):
    """These have groups of columns, a tail and narrow integers."""
    return {
        "label": i % 3,
        "ids": [i, 50_000] * (i % 7) * 20,
        "signed": np.full(150, -i, np.int64),
        "text": f"{i:04}" * 150,
    }


def large_rows(codec):
    return list(map(large_row, range(400 if codec == "zstd" else 40)))  # in several blocks, and in one


def shuffled(path):
    return [row["text"][:4] for row in snapshot.load(path).loader(None, shuffle=True, seed=1, shuffle_bytes=300_000)]


def write():
    for codec in CODECS:
        with snapshot.Writer(FOLDER / codec, compression=codec, metadata={"codec": codec}) as writer:
            for row in large_rows(codec):
                writer.write(row)
    (FOLDER / "shuffled.json").write_text(json.dumps(" ".join(shuffled(FOLDER / "zstd"))) + "\n")
    snapshot.save(iter(ROWS), FOLDER / "types", chunk_bytes=700)
    snapshot.save(iter(EXACT), FOLDER / "exact", exact=True)
    with snapshot.Writer(FOLDER / "totals") as writer:
        for document in DOCUMENTS:
            writer.write(document)
            if document[:1] < [62]:
                writer.flush()
    for name in (*CODECS, "types", "exact", "totals"):
        snapshot.clean(FOLDER / name)


if __name__ == "__main__":
    write()
