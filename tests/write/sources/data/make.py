"""Makes the samples in this folder, each with the library whose format it is. Tests do not run it.

They were made with mosaicml-streaming 0.13.0, megatron-core 0.16.1, webdataset 1.0.2 and datasets 5.2.0.
"""

import decimal
import io
import pathlib

import datasets
import numpy as np
import torch
import webdataset
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
from PIL import Image
from streaming.base.format.mds.writer import MDSWriter
from streaming.base.util import merge_index

HERE = pathlib.Path(__file__).parent


def write_mds(name, columns, rows, **options):
    with MDSWriter(out=str(HERE / "mds" / name), columns=columns, **options) as writer:
        for row in rows:
            writer.write(row)


def make_mds():
    columns, rows = {"id": "int", "text": "str"}, [{"id": n, "text": "é" * n} for n in range(12)]
    write_mds("plain", columns, rows, size_limit=300)
    write_mds("hashed", columns, rows, hashes=["sha1", "xxh64"])
    for codec in ("zstd", "gz", "bz2", "br", "snappy"):
        write_mds(codec, columns, rows, compression=codec)
    for part in (0, 1):
        write_mds(f"merged/{part}", columns, rows[6 * part : 6 * part + 6])
    merge_index([str(HERE / f"mds/merged/{part}/index.json") for part in (0, 1)], str(HERE / "mds/merged"))
    write_mds("pickled", {"id": "int", "thing": "pkl"}, [{"id": 1, "thing": {1}}])

    image, array = Image.new("RGB", (3, 2), (255, 0, 0)), np.arange(6, dtype=np.int16).reshape(2, 3)
    values = {
        "bytes": b"\0\xff",
        "uint8": 200,
        "float32": 1.5,
        "str_int": 10**12,
        "str_float": 0.1,
        "str_decimal": decimal.Decimal("1.10"),
        "json": {"a": [1, None]},
        **dict.fromkeys(["ndarray", "ndarray:int16", "ndarray:int16:2,3"], array),
        **dict.fromkeys(["pil", "png", "jpeg"], image),
        **{f"list[{kind}]": [image, image] for kind in ("pil", "png", "jpeg")},
    }
    image.save(jpeg := io.BytesIO(), "JPEG")
    values["jpeg_array"] = [jpeg.getvalue()] * 2
    write_mds("encodings", {name: name for name in values}, [values])


def make_megatron():
    (HERE / "megatron").mkdir()
    builder = IndexedDatasetBuilder(str(HERE / "megatron/web_text_document.bin"), np.uint16)
    # The first two tokens are the bytes that start a gzip file.
    for document in [[[0x8B1F, 8, 3]], [[4, 5], [6]], [], [[65000]], [list(range(20))]]:
        for sentence in document:
            builder.add_item(torch.tensor(sentence))
        builder.end_document()
    builder.finalize(str(HERE / "megatron/web_text_document.idx"))


def make_webdataset():
    (HERE / "webdataset").mkdir()
    with webdataset.ShardWriter(str(HERE / "webdataset/shard-%03d.tar.gz"), maxcount=2, mtime=0, verbose=0) as writer:
        for n in range(5):
            writer.write({"__key__": f"s{n}", "txt": f"text {n}", "cls": n})


def make_hub():
    sizes = {"train": range(4), "test": range(4, 6)}
    splits = datasets.DatasetDict({name: datasets.Dataset.from_dict({"n": list(n)}) for name, n in sizes.items()})
    splits.save_to_disk(HERE / "saved_to_disk", num_shards={"train": 2, "test": 1})
    for name, split in splits.items():
        split.to_parquet(HERE / f"hub/data/{name}-00000-of-00001.parquet")
    card = datasets.info.DatasetCardData()
    files = [{"split": name, "path": f"data/{name}-*"} for name in splits]
    datasets.utils.metadata.MetadataConfigs({"default": {"data_files": files}}).to_dataset_card_data(card)
    (HERE / "hub/README.md").write_text(f"---\n{card.to_yaml()}\n---\n")


if __name__ == "__main__":
    make_mds()
    make_megatron()
    make_webdataset()
    make_hub()
