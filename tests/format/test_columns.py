"""Reads of some columns fetch only those, and totals and lengths need no lists read."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import snapshot
from snapshot._read.fetch.blocks import BlockReader
from tests.format.test_stored_bytes import CODECS, chunks, write, write_at_once
from tests.support.formats import with_format
from tests.support.loading import count_reads, no_early_flush, version_of


def opened(place, **options):
    ds = snapshot.load(place.url, storage_options=place.options, **options)
    return ds, count_reads(ds)


def test_labels_beside_images_take_two_requests_a_chunk(place):
    noise = np.random.default_rng(0)
    rows = [{"image": noise.bytes(100_000), "label": i % 7} for i in range(100)]
    status = snapshot.save(rows, place.url, storage_options=place.options, chunk_bytes=4 << 20, workers=1)
    labels = [row["label"] for row in rows]
    for read, expected in [
        (lambda ds: list(ds["label"]), labels),
        (lambda ds: [row["label"] for row in ds.select_columns(["label"])], labels),
        (lambda ds: sorted(np.concatenate(list(ds["label"].loader(8, shuffle=True)))), sorted(labels)),
        (lambda ds: len(ds.filter(pc.field("label") == 3)), labels.count(3)),
        (lambda ds: len(ds.filter(lambda row: row["label"] == 3, columns=["label"])), labels.count(3)),
    ]:
        ds, reads = opened(place)
        assert read(ds) == expected
        assert reads["requests"] <= 2 * status.chunks
        assert reads["bytes"] < status.bytes / 1000


def test_labels_from_whole_blocks_do_not_keep_their_images_in_memory(path):
    write(path, [{"image": bytes(10_000), "label": i} for i in range(10)], each=2)
    (block,) = BlockReader(version_of(snapshot.load(path))).fetch(0, 0, 1, ("label",))()
    assert block.to_pydict() == {"label": [0, 1]}
    assert all(buffer.is_mutable and buffer.parent is None for buffer in block.column(0).buffers() if buffer)


def test_one_of_many_columns_from_a_store_and_its_cache(place, tmp_path):
    noise = np.random.default_rng(0)
    table = pa.table({f"c{n}": noise.random(12_000) for n in range(100)})
    status = snapshot.save(table, place.url, storage_options=place.options)
    for is_cached in (False, place.options is not None):
        ds, reads = opened(place, columns=["c50"], cache=tmp_path / "cache")
        assert ds.to_arrow().equals(table.select(["c50"]))
        assert reads["bytes"] <= (0 if is_cached else 0.02 * status.bytes)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.block")) <= 0.02 * status.bytes


def of_many_types(count):
    numbers, noise = np.arange(count), np.random.default_rng(0)
    words = pa.array([None if i % 5 == 0 else f"word number {i} of many" for i in range(count)])
    tags = pa.array(["a", "b", None, "c"] * (count // 4))
    return pa.table(
        {
            "nothing": pa.nulls(count),
            "flag": numbers % 3 == 0,
            "words": words,
            "tag": tags.dictionary_encode(),
            "ranked": pa.DictionaryArray.from_arrays(pa.array(numbers % 2, pa.int8()), ["low", "high"], ordered=True),
            "view": words.cast(pa.string_view()),
            "many_tags": words.dictionary_encode(),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(noise.random((count, 2, 2))),
            "nested": pa.StructArray.from_arrays([numbers, tags.dictionary_encode()], ["n", "tag"]),
            "union": pa.UnionArray.from_sparse(pa.array(numbers % 2, pa.int8()), [pa.array(numbers), words]),
            "ids": pa.array([None if i % 9 == 0 else list(range(i % 7)) for i in range(count)]),
            "map": pa.array([[("k", i)] for i in range(count)], pa.map_(pa.string(), pa.int64())),
            "large": [noise.bytes(200) for _ in range(count)],
        }
    )


@pytest.mark.parametrize("codec", CODECS)
def test_any_columns_of_any_types_are_those_of_whole_rows(path, codec):
    table, rng = of_many_types(4000), random.Random(codec)
    write_at_once(path, table, compression=codec)
    ds = snapshot.load(path)
    index = BlockReader(version_of(ds)).index(0)
    assert len(index.blocks) > 2
    assert len(index.tail.groups) > 5
    assert {"flag", "tag"} <= index.tail.columns.keys()
    names = table.column_names
    for columns in [*([name] for name in names), *(rng.sample(names, count) for count in (2, 3, 6, 12))]:
        picked, some = ds.select_columns(columns), [3999, 5, 2000]
        whole = picked.to_arrow()
        assert whole.schema == table.select(columns).schema
        assert whole.to_pydict() == table.select(columns).to_pydict(), columns
        assert picked.take(some).to_arrow().to_pylist() == [whole.slice(i, 1).to_pylist()[0] for i in some]


def test_a_column_that_some_chunks_lack_or_that_grows(path):
    rows = [{"x": bytes(3000)} for _ in range(200)]
    rows += [{"x": bytes(3000), "note": "n" * (1 if i < 800 else 5000)} for i in range(1600)]
    write(path, rows[:200], 200)
    write_at_once(path, pa.Table.from_pylist(rows[200:]), mode="append")
    ds = snapshot.load(path)
    assert list(ds["note"]) == [row.get("note") for row in rows]
    assert "note" not in BlockReader(version_of(ds)).index(1).tail.columns


@pytest.mark.parametrize("codec", CODECS)
def test_a_flipped_bit_never_reaches_a_read_of_some_columns(path, codec):
    rows = [{"label": i % 3, "ids": [i] * (i % 4), "a": f"{i}" * 4000, "b": f"{-i}" * 4000} for i in range(50)]
    write(path, rows, 50, compression=codec)
    (file,) = chunks(path)
    whole, index = file.read_bytes(), BlockReader(version_of(snapshot.load(path))).index(0)
    tail = index.tail
    assert len(index.blocks) > 1
    selection = index.select(("a",))
    directories = [
        pa.py_buffer(index.codec.decompress(whole[f.offset : f.stop], f.raw_size)) for f in index.directories(selection)
    ]
    needed_by = {
        "label": [tail.columns["label"]],
        "a": index.directories(selection) + index.read_groups(0, len(index.blocks), selection, directories).frames,
    }
    for frame in {*tail.frames(), *needed_by["a"]}:
        at = frame.offset + frame.size // 2
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(snapshot.CorruptError, match=file.name):
            snapshot.verify(path)
        for column, frames in needed_by.items():
            if frame in frames:
                with pytest.raises(snapshot.CorruptError, match=file.name):
                    list(snapshot.load(path)[column])
            else:
                assert list(snapshot.load(path)[column]) == [row[column] for row in rows]


def test_totals_and_lengths_through_summaries_and_while_a_save_grows(path):
    rng, lengths, counts = random.Random(0), [], [1] * 70 + [3000, 2]
    with no_early_flush(), snapshot.Writer(path, flush_interval=600) as writer:
        following = BlockReader(version_of(snapshot.load(path, wait=True)))
        for number, count in enumerate(counts):
            lengths.append([rng.choice([0, 0, 1, 300]) * (number > 1) for _ in range(count)])
            rows = [{"id": 0, "ids": [70_000] * n if n else rng.choice([None, []])} for n in lengths[-1]]
            writer.write_batch(pa.Table.from_pylist(rows if number else [{"id": 0}]))
            writer.flush()
            following.version.poll()
            assert following.chunk_totals("ids")[:, 0].tolist() == list(map(sum, lengths))
    ds = snapshot.load(path)
    reader, reads = BlockReader(version_of(ds)), count_reads(ds)
    assert reader.chunk_totals("ids").tolist() == [[sum(each), np.count_nonzero(each)] for each in lengths]
    assert not reader.chunk_totals("absent").any()
    assert not reads
    edges = itertools.pairwise(np.cumsum([0, *reader.index(70).blocks["rows"].tolist()]))
    by_block = [[sum(lengths[70][a:b]), np.count_nonzero(lengths[70][a:b])] for a, b in edges]
    assert len(by_block) > 1
    assert reader.block_totals(70, "ids").tolist() == by_block
    assert reader.lengths(70, "ids").tolist() == lengths[70]
    assert reads["requests"] == 2
    assert [reader.lengths(chunk, "ids").tolist() for chunk in range(len(counts))] == lengths
    assert snapshot.verify(path).chunks == len(counts)


@pytest.mark.parametrize(
    ("rows", "column", "lengths"),
    [
        ([np.arange(3), np.arange(5)], "value", [3, 5]),
        ([{"ids": np.arange(4)}, {"ids": None}], "ids", [4, 0]),
        ([{"ids": [1, 2]}, None, {"ids": [3]}], "ids", [2, 0, 1]),
        ([([0.5], 1), ([], 2)], "0", [1, 0]),
    ],
)
def test_lengths_of_each_kind_of_row(tmp_path, rows, column, lengths):
    readers = {}
    for format_ in (1, 2):
        write(with_format(format_, tmp_path / str(format_)), rows)
        readers[format_] = BlockReader(version_of(snapshot.load(tmp_path / str(format_))))
    assert readers[2].lengths(0, column).tolist() == lengths
    assert (
        readers[1].lengths(0, column) is readers[1].block_totals(0, column) is readers[1].chunk_totals(column) is None
    )
