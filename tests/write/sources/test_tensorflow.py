import base64
import json
import shutil
import zlib

import numpy as np
import pytest

import snapshot
from snapshot._write.sources.source import BadItem
from tests.write.sources.reading import SHARED, items, items_in_steps, needs_shared, plan, read, saved, shared, write
from tests.write.sources.samples import example, record

FOLDER = SHARED / "tensorflow"


def as_json(value):
    if isinstance(value, np.ndarray | np.generic):
        return as_json(value.tolist())
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, complex):
        return {"re": value.real, "im": value.imag}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    assert not isinstance(value, str)
    return value


@pytest.mark.parametrize("folder", [p for p in shared("tensorflow/*") if p.id != "dist_error"])
def test_rows_are_those_that_tensorflow_reads(tmp_path, folder):
    pattern = folder / "*.tfrecord*" if folder.name.startswith("example") else folder
    expected = list(map(json.loads, (folder / "expected.jsonl").read_text().splitlines()))
    assert as_json(list(saved(tmp_path, pattern))) == expected
    assert as_json(items_in_steps(plan(pattern), 101)) == expected


@needs_shared
def test_dtypes_are_kept(tmp_path):
    row = saved(tmp_path, FOLDER / "save_dtypes")[0]
    assert all(value.dtype.name == name for name, value in row.items() if name != "empty")


@needs_shared
def test_a_failed_snapshot_is_refused():
    with pytest.raises(snapshot.InputError, match=r"dist_error failed.*Tensor had NaN values"):
        plan(FOLDER / "dist_error")


@needs_shared
@pytest.mark.parametrize(
    ("name", "spoil", "problem"),
    [
        ("dist_range", lambda path: (path / "DONE").unlink(), "is not finished"),
        ("save_range", lambda path: write(path / "snapshot.metadata", b"\x12\x011\x20\x02"), "is not finished"),
        ("save_range", lambda path: write(path / "snapshot.metadata", b"\x20\x01\xc0\x3e\x01"), "version 1"),
        ("save_range", lambda path: write(path / "snapshot.metadata", b"\x12\xff"), "damaged metadata"),
        ("save_range", lambda path: next(path.glob("*/*.shard/*")).unlink(), "lacks files"),
        ("save_sharded", lambda path: shutil.rmtree(next(path.glob("*/*2.shard"))), "lacks files: it has"),
        ("save_range", lambda path: (path / "dataset_spec.pb").unlink(), "lacks its file dataset_spec.pb"),
        ("dist_dict_snappy", lambda path: write(path / "chunks/chunk_0_1_1", b"\0\0\0\x09abc"), "cut off"),
    ],
)
def test_an_incomplete_snapshot_is_refused(tmp_path, name, spoil, problem):
    for path in filter(lambda path: path.is_file(), (FOLDER / name).rglob("*")):
        write(tmp_path / path.relative_to(FOLDER / name), path.read_bytes())
    spoil(tmp_path)
    with pytest.raises(snapshot.InputError, match=problem):
        read(tmp_path)


EXAMPLES = b"".join(record(example(n)) for n in range(5))


@pytest.mark.parametrize(
    ("name", "content"),
    [("train-00000-of-00002", EXAMPLES), ("a.tfrecord-00000-of-00001", zlib.compress(EXAMPLES))],
    ids=["plain", "zlib"],
)
def test_examples(tmp_path, name, content):
    assert as_json(items_in_steps(plan(write(tmp_path / name, content)), 7)) == [{"n": [n]} for n in range(5)]


def test_a_damaged_record_is_a_bad_item(tmp_path):
    found = items(plan(write(tmp_path / "a.tfrecord", EXAMPLES.replace(example(2), example(9)))))
    assert [isinstance(item, BadItem) for item in found] == [False, False, True, False, False]
    assert "at byte 60" in str(found[2].error)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (EXAMPLES[:-1], "no whole record at byte 120"),
        (zlib.compress(EXAMPLES)[:-3], "zlib stream has no end"),
        (record(example(1) + b"\x12\x00"), "not a tf.train.Example"),
        (record(b"plain text"), "The record at byte 0"),
    ],
    ids=range(4),
)
def test_bad_tfrecord_files(tmp_path, content, problem):
    with pytest.raises(snapshot.InputError, match=problem):
        read(write(tmp_path / "a.tfrecord", content))
