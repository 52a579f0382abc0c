import concurrent.futures
import io
import os
import pickle
import sys
import threading
import time

import numpy as np
import psutil
import pyarrow as pa
import pytest

import snapshot
from tests.support.rows import assert_same, eventually, round_trip


def prepare(i):
    time.sleep(0.004)
    return {"i": i, "text": "x" * (i % 7), "pid": os.getpid()}


@pytest.mark.parametrize(("workers", "codec"), [(None, "auto"), (1, "GZIP"), (2, "snappy"), (5, "Zstd"), (2, None)])
def test_the_same_rows_for_any_workers_and_codec_and_after_a_move(path, workers, codec):
    before = set(psutil.Process().children(recursive=True))
    status = snapshot.save(range(300), path, map=prepare, workers=workers, compression=codec)
    assert set(psutil.Process().children(recursive=True)) <= before
    assert (status.state, status.version, status.rows, status.error) == ("finished", 1, 300, None)
    assert sum(stream.rows for stream in status.streams) == 300
    rows = list(snapshot.load(path.rename(path.with_name("moved [1]*"))))
    assert [(row["i"], row["text"]) for row in rows] == [(i, "x" * (i % 7)) for i in range(300)]
    assert (os.getpid() in {row["pid"] for row in rows}) == (workers is None)


def meeting(folder):
    """A map that returns only once two processes are in it."""

    def meet(item):
        (folder / f"{os.getpid()}.here").touch()
        while len(list(folder.glob("*.here"))) < 2:
            time.sleep(0.01)
        return item

    return meet


@pytest.mark.parametrize("data", [range(40), (i for i in range(40))], ids=["sequence", "iterator"])
def test_map_runs_on_all_workers(tmp_path, path, data):
    assert round_trip(data, path, map=meeting(tmp_path), workers=2) == list(range(40))


def test_more_workers_than_items(path):
    assert round_trip(["a", "b"], path, workers=3) == ["a", "b"]


def test_no_thread_outlives_a_save(path):
    before = set(threading.enumerate())
    snapshot.save(range(10), path, progress=True)
    assert set(threading.enumerate()) <= before


def repeat(n):
    yield from [n] * n


class Counter:
    built = 0

    def __init__(self):
        type(self).built += 1

    def __call__(self, item):
        return self.built


@pytest.mark.parametrize(
    ("map_", "expected"),
    [
        (lambda i: None, [None] * 4),
        (lambda i: [i] * i, [[], [1], [2, 2], [3, 3, 3]]),
        (repeat, [1, 2, 2, 3, 3, 3]),
        (str, list("0123")),
    ],
)
def test_forms_of_map(path, map_, expected):
    assert round_trip(range(4), path, map=map_) == expected


def test_a_class_is_built_once(path):
    assert set(round_trip(range(500), path, map=Counter)) == {1}


@pytest.mark.parametrize("workers", [None, 3])
@pytest.mark.parametrize("make", [dict, pa.table, lambda columns: [{"x": x} for x in columns["x"].tolist()]])
def test_map_batches_are_cut_the_same_way(path, workers, make):
    with concurrent.futures.ThreadPoolExecutor(workers or 1) as threads:
        data, ends = make({"x": np.arange(103)}), lambda batch: {"first": batch["x"][:1], "last": batch["x"][-1:]}
        rows = round_trip(data, path, map=ends, map_batch_size=10, engine=threads)
    assert rows == [{"first": i, "last": min(i + 9, 102)} for i in range(0, 103, 10)]


def test_a_map_batch_may_return_arrow_of_any_length(path):
    rows = round_trip(iter([{"x": 1}] * 5), path, map=lambda b: pa.table({"n": [len(b["x"])] * 3}), map_batch_size=4)
    assert [row["n"] for row in rows] == [4, 4, 4, 1, 1, 1]


def test_sources_in_columns_never_become_rows(tmp_path, monkeypatch):
    monkeypatch.delattr("snapshot._write.workers.chunk_writer.ChunkWriter.add_rows")
    matrix = np.arange(600, dtype=np.uint16).reshape(100, 2, 3)
    assert_same(round_trip(matrix, tmp_path / "array"), list(matrix))
    expected = [{"x": matrix[i], "n": {"s": str(i)}} for i in range(100)]
    assert_same(round_trip({"x": matrix, "n": {"s": list(map(str, range(100)))}}, tmp_path / "columns"), expected)
    table = pa.table({"a": pa.array(range(100), pa.int8()), "b": [[1.5]] * 100})
    for name, data in {"table": table, "batch": table.to_batches()[0], "reader": table.to_reader(7)}.items():
        snapshot.save(data, tmp_path / name)
        assert snapshot.load(tmp_path / name).to_arrow().equals(table)


def test_frames(tmp_path):
    import pandas
    import polars

    columns = {"n": [1, 2], "s": ["a", None], "f": [0.5, float("nan")], "d": [{"a": 1}, {"a": 2}]}
    expected = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    assert_same(round_trip(pandas.DataFrame(columns, index=[7, 3]), tmp_path / "pandas"), expected)
    assert_same(round_trip(pandas.DataFrame(columns).set_index("n"), tmp_path / "indexed"), expected)
    assert_same(round_trip(polars.DataFrame(columns), tmp_path / "polars"), expected)
    assert snapshot.load(tmp_path / "pandas").to_pandas()["n"].tolist() == [1, 2]
    assert round_trip(pandas.DataFrame(columns), tmp_path / "pandas", mode="resume")[0]["n"] == 1
    with pytest.raises(snapshot.SourceChangedError):
        snapshot.save(pandas.DataFrame(columns | {"s": ["b", None]}), tmp_path / "pandas", mode="resume")


def test_hugging_face_and_torch_datasets(tmp_path):
    import datasets
    import torch
    from PIL import Image

    plain = datasets.Dataset.from_dict({"n": list(range(50))}).shuffle(seed=0)
    assert round_trip(plain, tmp_path / "hf") == list(plain)
    assert round_trip(plain.to_iterable_dataset(), tmp_path / "iterable") == list(plain)
    pictures = datasets.Dataset.from_dict({"image": [Image.new("RGB", (3, 2), "red")]})
    assert round_trip(pictures, tmp_path / "images")[0]["image"].getpixel((2, 1)) == (255, 0, 0)
    pairs = torch.utils.data.TensorDataset(torch.ones(3, 2), torch.arange(3))
    assert_same(round_trip(pairs, tmp_path / "torch"), [(np.ones(2, "f4"), np.array(i)) for i in range(3)])


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I;16", "I", "F"])
def test_images_are_stored_without_loss(path, mode):
    from PIL import Image

    image = Image.frombytes(mode, (8, 4), np.random.default_rng(0).integers(0, 100, 128, np.uint8).tobytes())
    if mode == "P":
        image.putpalette(list(range(256)) * 3)
    ((back,),) = round_trip([(image,)], path)
    assert (back.mode, back.size, back.tobytes()) == (mode, (8, 4), image.tobytes())


def test_a_dataset_as_the_source(tmp_path):
    snapshot.save({"a": list(range(9)), "b": list("abcdefghi")}, tmp_path / "first", metadata={"from": "test"})
    assert round_trip(snapshot.load(tmp_path / "first", columns=["a"])[6:], tmp_path / "second") == [
        {"a": a} for a in (6, 7, 8)
    ]
    assert snapshot.load(tmp_path / "second").metadata == {"from": "test"}


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lz4"},
        {"address": "grpc://localhost:1"},
        {"address": "tcp://127.0.0.1"},
        {"mode": "replace"},
        {"order": "any"},
        {"workers": 0},
        {"chunk_bytes": "lots"},
        {"flush_interval": 0},
        {"max_errors": -1},
        {"map": "name"},
        {"map_batch_size": 2},
        {"map": lambda i, lock=threading.Lock(): i},  # noqa: B008
        {"metadata": {"a": object()}},
        {"schema": 3},
        {"wrokers": 2},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_arguments_are_refused_before_anything_is_created(path, options):
    with pytest.raises(snapshot.InvalidArgumentError):
        snapshot.distributed_save(range(3), path, **options)
    assert not path.exists()


@pytest.mark.parametrize("data", [3, None, b"bytes", {1, 2}, {"a": [1], "b": [1, 2]}, {"a": 1}], ids=repr)
def test_bad_data_is_refused(path, data):
    with pytest.raises(snapshot.InvalidArgumentError):
        snapshot.save(data, path)
    assert not path.exists()


@pytest.mark.parametrize("mode", ["create", "resume", "append", "overwrite"])
@pytest.mark.parametrize("name", ["notes.txt", "snapshot.json"])
def test_no_mode_mixes_with_other_files(tmp_path, mode, name):
    (tmp_path / name).write_text("{}")
    for target in (tmp_path, tmp_path / name):
        with pytest.raises(snapshot.AlreadyExistsError):
            snapshot.save([1], target, mode=mode)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "{}")]


def test_workers_cannot_see_memory():
    with pytest.raises(snapshot.FailedPreconditionError, match="cannot see"):
        snapshot.save([1], "memory://unseen", workers=2)


def fail_at_seven(i):
    if i == 7:
        raise KeyError("no such thing")
    return i


@pytest.mark.parametrize(("data", "workers"), [(range(20), None), (range(20), 2), (iter(range(20)), 2)])
def test_a_failing_map_reaches_the_saver_and_every_reader(path, data, workers):
    def tail():
        rows = []
        with pytest.raises(snapshot.SaveFailedError) as caught:
            rows.extend(snapshot.load(path, wait=True))
        return rows, caught.value

    with concurrent.futures.ThreadPoolExecutor() as pool:
        readers = [pool.submit(tail) for _ in range(2)]
        with pytest.raises(snapshot.SaveFailedError) as caught:
            snapshot.save(data, path, map=fail_at_seven, workers=workers)
    for rows, error in [*(reader.result() for reader in readers), ([], pickle.loads(pickle.dumps(caught.value)))]:
        assert rows == list(range(7))[: len(rows)]
        assert "item 7" in error.item
        assert "in fail_at_seven" in error.traceback
        assert all(words in str(error) for words in ("item 7", "no such thing", "in fail_at_seven"))
    assert snapshot.status(path).state == "failed"


def test_a_failing_source_keeps_the_rows_before_it(path):
    with pytest.raises(snapshot.SaveFailedError, match=r"item 7.*no such thing"):
        snapshot.save(map(fail_at_seven, range(20)), path)
    assert list(snapshot.load(path, partial=True)) == list(range(7))


@pytest.mark.parametrize("batch", [None, 4])
def test_max_errors_skips_and_records(path, batch):
    function = (lambda items: [fail_at_seven(i % 10) for i in items]) if batch else (lambda i: fail_at_seven(i % 10))
    options = {"map": function, "map_batch_size": batch, "mode": "resume"}
    with pytest.raises(snapshot.SaveFailedError, match=r"max_errors=2.*item 27"):
        snapshot.save(range(30), path, max_errors=2, **options)
    with pytest.raises(snapshot.SaveFailedError, match="max_errors=2"):
        snapshot.save(range(30), path, max_errors=2, **options)
    assert round_trip(range(30), path, max_errors=3, **options) == [0, 1, 2, 3, 4, 5, 6, 8, 9] * 3
    status = snapshot.status(path)
    assert status.skipped == 3
    assert [skipped.item.split()[1] for skipped in status.skipped_items] == ["7", "17", "27"]


def test_a_row_is_committed_while_the_source_blocks(path):
    for name, options in {"plain": {}, "mapped": {"map": lambda i: i, "workers": 2}}.items():

        def source(path=path / name):
            yield 1
            eventually(lambda: snapshot.status(path).rows)
            yield 2

        assert round_trip(source(), path / name, **options) == [1, 2]


def test_arrival_order_does_not_wait_for_a_slow_item(path):
    def slow_first(i):
        if i == 0:
            eventually(lambda: snapshot.status(path).rows >= 5)
        return i

    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        rows = round_trip(range(50), path, map=slow_first, order="arrival", engine=threads)
    assert rows[0] != 0
    assert sorted(rows) == list(range(50))


def test_the_bar_shows_rows_bytes_rate_and_time_left(path, capsys):
    snapshot.save(range(100), path, progress=True)
    drawn = capsys.readouterr().err
    assert all(word in drawn for word in ("100 rows", "B,", "rows/s", "left"))


@pytest.mark.parametrize("kind", [k for k in vars(snapshot.errors).values() if isinstance(k, type)])
def test_errors_survive_pickling(kind):
    error = pickle.loads(pickle.dumps(kind("what happened")))
    assert (type(error), str(error)) == (kind, "what happened")
    assert isinstance(error, snapshot.SnapshotError)


def test_a_map_that_is_falsy_still_runs(path):
    class EmptyPipeline(list):
        def __call__(self, item):
            return -item

    assert round_trip([1, 2], path, map=EmptyPipeline()) == [-1, -2]


@pytest.mark.parametrize("size", [None, 2])
def test_max_errors_covers_neither_building_map_nor_an_exit(path, size):
    class NoModel:
        def __init__(self):
            raise OSError("no model")

        def __call__(self, item):
            return item

    for map_, words in ((NoModel, "building map raised OSError"), (lambda _: sys.exit(0), "SystemExit")):
        with pytest.raises(snapshot.SaveFailedError, match=words):
            snapshot.save(range(3), path, map=map_, map_batch_size=size, max_errors=10, mode="overwrite")
        assert snapshot.status(path).skipped == 0


def test_a_panic_is_a_failure_like_any_other(path):
    class Panic(BaseException):
        pass

    def panic(item):
        if item == 1:
            raise Panic("in Rust")
        return item

    assert round_trip(range(3), path, map=panic, max_errors=1) == [0, 2]
    with pytest.raises(snapshot.SaveFailedError, match=r"item 1.*in Rust"):
        snapshot.save(map(panic, range(3)), path, mode="overwrite")


@pytest.mark.parametrize("make", [dict, pa.table])
def test_a_function_may_return_columns(path, make):
    assert round_trip(lambda: make({"a": [1, 2]}), path) == [{"a": 1}, {"a": 2}]
    assert round_trip(lambda: make({"a": [1, 2]}), path, map=lambda row: row["a"], mode="overwrite") == [1, 2]
    with pytest.raises(snapshot.InvalidArgumentError, match="returns files"):
        snapshot.save(lambda: "a.jsonl", path, mode="overwrite")


def test_a_batch_keeps_its_dtypes_when_another_column_widens(path):
    columns = {"x": np.ones(100, np.float32), "t": [None] * 20 + ["a"] * 80}
    assert round_trip(columns, path, map=lambda batch: [str(batch["x"].dtype)], map_batch_size=50) == ["float32"] * 2


@pytest.mark.parametrize(("generates", "workers"), [(False, None), (True, None), (False, 2)])
def test_max_errors_covers_an_image_that_map_opened_lazily(path, generates, workers):
    from PIL import Image

    file = io.BytesIO()
    Image.effect_noise((40, 40), 50).save(file, "PNG")

    def opened(i):
        row = {"i": i, "image": Image.open(io.BytesIO(file.getvalue()[: 200 if i in (1, 3) else None]))}
        return (row for _ in range(1)) if generates else row

    with pytest.raises(snapshot.SaveFailedError, match=r"item 3.*truncated"):
        snapshot.save(iter(range(5)), path, map=opened, workers=workers, max_errors=1)
    rows = round_trip(iter(range(5)), path, map=opened, max_errors=2, mode="resume")
    assert ([row["i"] for row in rows], snapshot.status(path).skipped) == ([0, 2, 4], 2)
