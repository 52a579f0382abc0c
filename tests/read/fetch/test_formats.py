import datetime
import random
import subprocess
import sys
import threading
import time

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import torch

import snapshot
from snapshot._read.fetch import gathering
from tests.support.loading import flat, numbered, our_threads


def saved(path, rows, **options):
    snapshot.save(rows, path, **options)
    return snapshot.load(path)


def row(i):
    return {
        "id": i,
        "text": f"row {i}",
        "fixed": np.full((2, 3), i, np.float32),
        "ragged": np.arange(i % 3 + 1),
        "maybe": None if i == 9 else i,
        "pair": (i / 2, {"odd": i % 2 == 1}),
        "half": np.full(2, i, ml_dtypes.bfloat16),
        "day": datetime.date(2020, 1, 1 + i),
    }


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("mixed") / "s", [row(i) for i in range(10)])


def test_numpy(mixed):
    batch = next(iter(mixed.loader(4)))
    assert batch["id"].tolist() == [0, 1, 2, 3] and batch["text"] == [f"row {i}" for i in range(4)]
    assert (batch["fixed"].shape, batch["fixed"].dtype) == ((4, 2, 3), np.float32)
    assert batch["maybe"] == [0, 1, 2, 3]  # a list, though this batch has no None
    assert batch["pair"][0].tolist() == [0, 0.5, 1, 1.5] and batch["pair"][1]["odd"].dtype == bool
    assert all(array.flags.writeable for array in (batch["id"], batch["fixed"], batch["half"], *batch["ragged"]))
    assert isinstance(next(iter(mixed.loader(1)))["ragged"], list)


def test_torch(mixed):
    batch = list(mixed.loader(4, format="torch"))[1]
    assert torch.equal(batch["id"], torch.arange(4, 8))
    assert torch.equal(batch["half"], torch.arange(4, 8, dtype=torch.bfloat16)[:, None].expand(4, 2))
    assert [tensor.tolist() for tensor in batch["ragged"]] == [[0, 1], [0, 1, 2], [0], [0, 1]]
    assert batch["pair"][1]["odd"].dtype == torch.bool and batch["day"][0] == datetime.date(2020, 1, 5)
    first = next(iter(mixed.loader(format="torch")))
    assert first["id"] == 0 and isinstance(first["fixed"], torch.Tensor)


def test_arrow_and_python(mixed):
    assert pa.Table.from_batches(mixed.loader(4, format="arrow")).equals(mixed.to_arrow())
    assert [batch.num_rows for batch in mixed.loader(format="arrow")] == [1] * 10
    batch = next(iter(mixed.loader(2, format="python")))
    assert (batch["id"], batch["pair"]) == ([0, 1], ([0.0, 0.5], {"odd": [False, True]}))


@pytest.mark.parametrize("shuffle", [False, True])
def test_rows_that_are_not_dicts(tmp_path, shuffle):
    def batches(name, rows):
        return list(saved(tmp_path / name, rows).loader(3, shuffle=shuffle))

    assert sorted(np.concatenate(batches("bare", range(5))).tolist()) == list(range(5))
    assert sorted(flat(text for _, text in batches("tuples", [(i, str(i)) for i in range(5)]))) == list("01234")
    assert sorted(flat(batches("nulls", [None, {"a": 1}, None, None])), key=bool) == [None, None, None, {"a": 1}]
    assert batches("empty", [{}] * 4) == [{}, {}]


def wide_row(i):
    return {
        "id": i,
        "bytes": bytes([i % 256]) * (900 * (i % 3)),
        "text": "é" * (500 + i % 7) + str(i),
        "fixed": np.full(300, i, np.int16),
        "flat": np.full(100 + i % 5, i, np.float64),
        "image": np.full((20 + i % 2, 30), i % 256, np.uint8),
        "list": [i] * 100,
        "holes": [None if i == 400 else i] * 100,
        "maybe": None if i % 11 == 0 else "x" * 700,
        "nested": [{"role": "user", "tokens": [i] * 80}],
    }


@pytest.mark.parametrize("joined_bytes", [1 << 30, 0])
def test_wide_values_of_every_kind_survive_a_shuffle(path, monkeypatch, joined_bytes):
    monkeypatch.setattr(gathering, "_JOINED_BYTES", joined_bytes)
    rows = list(saved(path, map(wide_row, range(500))).loader(shuffle=True, shuffle_bytes="2MiB"))
    assert sorted(row["id"] for row in rows) == list(range(500))
    for got in rows:
        for name, value in wide_row(got["id"]).items():
            assert np.array_equal(got[name], value) if isinstance(value, np.ndarray) else got[name] == value


@pytest.mark.parametrize("rows", [60, 61])
def test_huge_values_and_padding(path, rows):
    def huge(i):
        return {"id": i, "blob": None if i == 3 else bytes([i]) * (i % 2 * 60_000), "x": np.full(100, i)}

    dataset = saved(path, map(huge, range(rows)))
    for rank in (0, 1):
        options = {"shuffle": True, "rank": rank, "world_size": 2}
        for batch, arrow in zip(
            dataset.loader(4, **options), dataset.loader(4, format="arrow", **options), strict=True
        ):
            assert batch["blob"] == arrow["blob"].to_pylist() == [huge(i)["blob"] for i in batch["id"].tolist()]
            assert (batch["x"] == batch["id"][:, None]).all() and arrow.schema == dataset.schema


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_changing_a_shuffled_batch_changes_no_other_row(path, compression):
    dataset = numbered(path, 301, width=4096, compression=compression)
    loader = dataset.take([*range(301), 5, 5]).loader(4, shuffle=True, shuffle_bytes="400KB")
    for _ in range(2):
        for batch in loader:
            assert (batch["x"] == batch["id"][:, None]).all()
            batch["x"][:] = batch["id"][:] = -1


def test_arrow_types_without_a_take_kernel_or_with_dictionaries(path):
    words = [f"a word that is too long to be inline {i}" for i in range(60)]
    with snapshot.Writer(path) as writer:
        for start in range(0, 60, 20):
            some = words[start : start + 20]
            columns = {"view": pa.array(some, pa.string_view()), "coded": pa.array(some).dictionary_encode()}
            writer.write_batch(pa.table({"id": range(start, start + 20), **columns}))
            writer.flush()
    for batch in snapshot.load(path).loader(7, shuffle=True, rank=0, world_size=2):
        assert batch["view"] == batch["coded"] == [words[i] for i in batch["id"]]


def test_a_schema_that_widened_and_chosen_columns(path):
    with snapshot.Writer(path) as writer:
        writer.write({"a": 1, "c": "x"})
        writer.flush()
        writer.write({"a": 2.5, "b": 7, "c": "y"})
    first, second = snapshot.load(path, columns=["a", "b"]).loader(1)
    assert (first["a"].dtype, first["b"], second["b"], list(first)) == (np.float64, [None], [7], ["a", "b"])


@pytest.mark.parametrize("threads", [0, 3])
def test_map_runs_on_rows_and_keeps_their_order(path, threads):
    seen_on = set()

    def decode(row):
        seen_on.add(threading.current_thread())
        time.sleep(random.random() / 2000)
        i = row["id"]
        return {"id": i, "x": np.full(2, i), "t": torch.tensor([i]), "ragged": np.zeros(i), "big": 2**63 + i}

    batches = list(numbered(path, 50).loader(8, map=decode, threads=threads, pad={"ragged": None}))
    assert flat(batch["id"].tolist() for batch in batches) == list(range(50))
    assert batches[0]["x"].shape == (8, 2) and batches[0]["t"].tolist() == [[i] for i in range(8)]
    assert isinstance(batches[0]["ragged"], list) and batches[0]["big"].tolist() == [2**63 + i for i in range(8)]
    assert (seen_on == {threading.current_thread()}) == (threads == 0)


def test_what_map_returns_in_each_format(mixed):
    def first(format, map):
        return next(iter(mixed.loader(2, format=format, map=map)))

    x, y = first("torch", lambda row: (row["fixed"].sum(0), row["id"]))
    assert torch.equal(x, torch.tensor([[0.0] * 3, [2.0] * 3])) and torch.equal(y, torch.tensor([0, 1]))
    assert first("torch", lambda row: np.arange(3)[::-1]).tolist() == [[2, 1, 0]] * 2
    assert first("python", lambda row: {"n": row["id"]}) == {"n": [0, 1]}
    assert first("arrow", lambda row: {"n": row["id"]}).to_pydict() == {"n": [0, 1]}
    assert first("numpy", lambda row: 2**60 + 1 if row["id"] else 0.5) == [0.5, 2**60 + 1]
    with pytest.raises(snapshot.SchemaError, match="map"):
        first("arrow", lambda row: object())


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_an_error_in_map_comes_after_the_batches_before_it(path, threads, raised, seen):
    def decode(row):
        if row["id"] == 25:
            raise raised
        return row

    loader, got = numbered(path, 100).loader(10, map=decode, threads=threads), []
    with pytest.raises(seen):
        for batch in loader:
            got.append(batch)
    assert (len(got), loader.state_dict()["position"], our_threads()) == (2, 20, [])


def test_threads_last_only_as_long_as_the_loop(path):
    loader = numbered(path, 3000, width=4096).loader(8, shuffle=True, shuffle_bytes="4MiB", map=dict, threads=2)
    assert not our_threads()
    for _ in loader:
        assert our_threads()
        break
    assert not our_threads()
    assert len(list(loader)) == 375
    assert not our_threads()


LEFT_OPEN = """
import sys, snapshot
sys.kept = sys.modules[__name__]  # so that its loops are closed last of all
dataset = snapshot.load(sys.argv[1])
loops = [iter(dataset), iter(dataset.loader(8)), iter(dataset.loader(8, shuffle=True, map=dict, threads=2))]
print(len([next(loop) for loop in loops]))
"""


def test_loops_left_open_end_quietly_with_the_process(path):
    numbered(path, 3000, width=4096)
    done = subprocess.run([sys.executable, "-c", LEFT_OPEN, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "3\n", "")


@pytest.mark.parametrize("shuffle", [False, True])
def test_damage_is_raised_in_the_caller(path, shuffle):
    dataset = numbered(path, 3000, width=4096, compression=None)
    (chunk,) = path.glob("streams/*/*.arrows")
    data = bytearray(chunk.read_bytes())
    data[len(data) // 2] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(snapshot.CorruptError, match=chunk.name):
        list(dataset.loader(8, shuffle=shuffle))
    assert not our_threads()
