import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import snapshot
from snapshot._write.sources.formats import columnar
from tests.write.sources.reading import items, items_in_steps, plan, ranges, read, saved, shared, write
from tests.write.sources.samples import encoded, npy

TABLE = pa.table({"id": pa.array(range(100), pa.int16()), "text": [f"row {i}" for i in range(100)]})


def assert_same(found, expected):
    assert found.schema.equals(expected.schema)
    for a, b in zip(found.columns, expected.columns, strict=True):
        assert a.equals(b) or repr(a.to_pylist()) == repr(b.to_pylist())  # NaN equals nothing


@pytest.mark.parametrize("path", shared("parquet/*.parquet"))
def test_parquet_from_many_writers(tmp_path, path):
    assert_same(saved(tmp_path, path).to_arrow(), pq.read_table(path))


@pytest.mark.parametrize("path", shared("arrow/*.arrow"))
def test_arrow_integration_files(tmp_path, path):
    assert_same(saved(tmp_path, path).to_arrow(), pa.ipc.open_file(path).read_all())


@pytest.mark.parametrize("form", ["parquet", "arrow", "arrows"])
class TestEveryForm:
    def test_any_cut_gives_the_same_rows(self, tmp_path, form):
        source = plan(write(tmp_path / "no-suffix", encoded(form, TABLE)))
        assert items_in_steps(source, 97) == TABLE.to_pylist()
        start = 0 if form == "arrows" else source.units // 2
        assert source.locate(start, 2) == f"row {items(source, start)[2]['id'] + 1} of {tmp_path}/no-suffix"

    def test_compressed_as_a_whole(self, tmp_path, form):
        path = write(tmp_path / f"a.{form}.gz", gzip.compress(encoded(form, TABLE)))
        assert items_in_steps(plan(path), 200) == TABLE.to_pylist()

    def test_no_rows(self, tmp_path, form):
        path = write(tmp_path / f"a.{form}", encoded(form, TABLE.slice(0, 0)))
        assert_same(saved(tmp_path, path).to_arrow(), TABLE.slice(0, 0))

    def test_cut_off(self, tmp_path, form):
        with pytest.raises(snapshot.InputError, match=f"Cannot read .*a.{form} .*cut off"):
            read(write(tmp_path / f"a.{form}", encoded(form, TABLE)[:-50]))


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_a_large_group_goes_to_one_worker_and_a_small_one_is_shared(tmp_path, monkeypatch, form):
    source = plan(write(tmp_path / f"a.{form}", encoded(form, TABLE)))
    assert max(len(items(source, *span)) for span in ranges(source, 200)) < 30
    monkeypatch.setattr(columnar, "_LARGEST_SHARED_GROUP", 1)
    starts = sorted({source.boundary(unit) for unit in range(source.units + 1)})
    assert [len(items(source, start, start + 1)) for start in starts] == [30, 30, 30, 10, 0]


def test_parquet_that_expands_greatly_comes_in_small_batches(tmp_path):
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 3000), pa.array(["x" * 20_000]))
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet", store_schema=False)
    source = plan(tmp_path / "a.parquet")
    _, *batches = source.read(0, source.units)
    sizes = [(batch.num_rows, batch.get_total_buffer_size()) for batch in batches]
    assert sum(rows for rows, _ in sizes) == 3000
    assert max(size for _, size in sizes) < 8 << 20


def test_partition_folders_become_columns(tmp_path):
    pq.write_to_dataset(pa.table({"n": [1, 2], "lang": ["a b", None]}), tmp_path, partition_cols=["lang"])
    write(tmp_path / "lang=x" / "_SUCCESS", "")
    assert {"n": 1, "lang": "a b"} in read(tmp_path)


def test_parquet_files_with_different_columns_are_widened(tmp_path):
    write(tmp_path / "in" / "a.parquet", encoded("parquet", pa.table({"a": pa.array([1], pa.int8())})))
    write(tmp_path / "in" / "b.parquet", encoded("parquet", pa.table({"a": [2**40], "b": ["x"]})))
    assert list(saved(tmp_path, tmp_path / "in")) == [{"a": 1, "b": None}, {"a": 2**40, "b": "x"}]


CUBE = np.arange(60, dtype=np.uint16).reshape(10, 2, 3)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "array",
    [CUBE, np.asfortranarray(CUBE), CUBE.astype(">f4"), CUBE[:, :0]],
    ids=["c", "fortran", "big-endian", "empty"],
)
def test_npy_rows_lie_along_the_first_axis(tmp_path, array, compress):
    path = write(tmp_path / "a.npy", compress(npy(array)))
    for rows in (items_in_steps(plan(path), 31), list(saved(tmp_path, path))):
        np.testing.assert_array_equal(np.stack(rows), array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize(
    ("array", "rows"),
    [
        (np.array(7), [7]),
        (np.zeros((0, 3)), []),
        (np.array(["a", "bé"]), ["a", "bé"]),
        (np.array([(1, "x")], [("n", "i2"), ("名", "U2")]), [{"n": 1, "名": "x"}]),
    ],
)
def test_npy_of_other_kinds(tmp_path, array, rows):
    assert read(write(tmp_path / "a.npy", npy(array))) == rows


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (npy(np.array([{}]), allow_pickle=True), "pickled"),
        (npy(CUBE)[:-1], "cut off"),
        (gzip.compress(npy(CUBE)[:-1]), "cut off"),
        (npy(CUBE) * 2, "more than one array"),
        (b"not an array", "as npy"),
    ],
    ids=range(5),
)
def test_bad_npy_files(tmp_path, content, problem):
    with pytest.raises(snapshot.InputError, match=problem):
        read(write(tmp_path / "a.npy", content))
