import decimal
import gc
import os

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pyarrow.compute import field

import snapshot
from snapshot._storage.urls import open_filesystem
from tests.support.rows import assert_same, round_trip

ROWS = [{"id": i, "x": np.full((2, 3), i, "f4"), "pair": (i, "a"), "text": None if i else "é"} for i in range(6)]


@pytest.fixture
def ds(path):
    snapshot.save(ROWS, path)
    return snapshot.load(path)


def damaged_at_the_end(path):
    """More than a row group comes before the damage, so an upload has begun."""
    chance = np.random.default_rng(0)
    snapshot.save((chance.bytes(1 << 20) for _ in range(60)), path, compression=None)
    snapshot.save([b"last"], path, mode="append")
    min(path.glob("streams/**/*.arrow*"), key=os.path.getsize).write_bytes(b"")
    return snapshot.load(path)


def test_a_parquet_file_gives_the_rows_back(ds, tmp_path):
    file = tmp_path / "new" / "rows.parquet"
    ds.filter(field("id") > 1).to_parquet(file)
    assert_same(round_trip(str(file), tmp_path / "back"), ROWS[2:])
    file.chmod(0o600)
    (link := tmp_path / "link.parquet").symlink_to(file)
    ds[:0].to_parquet(link)
    assert (pq.read_table(file).shape, file.stat().st_mode & 0o777, link.is_symlink()) == ((0, 4), 0o600, True)


def test_a_failed_export_leaves_what_was_there(place, tmp_path):
    filesystem, folder = open_filesystem(place.url, place.options)
    snapshot.save(ROWS, tmp_path / "small")
    snapshot.load(tmp_path / "small").to_parquet(f"{place.url}/rows.parquet", storage_options=place.options)
    before = filesystem.cat_file(f"{folder}/rows.parquet")
    assert pq.read_table(pa.py_buffer(before))["id"].to_pylist() == list(range(6))
    dataset = damaged_at_the_end(tmp_path / "damaged")
    with pytest.raises(snapshot.CorruptError):
        dataset.to_parquet(f"{place.url}/rows.parquet", storage_options=place.options)
    gc.collect()
    assert filesystem.cat(filesystem.find(folder)) == {f"{folder}/rows.parquet": before}


def test_a_bad_destination_is_named(ds, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for wrong in (tmp_path, f"{tmp_path}/new/", tmp_path / "fifo", None):
        with pytest.raises(snapshot.InvalidArgumentError):
            ds.to_parquet(wrong)
    with pytest.raises(snapshot.StorageError, match="fifo/rows"):
        ds.to_parquet(tmp_path / "fifo" / "rows.parquet")


def test_polars_gets_its_own_types(ds):
    frame = ds[1:].to_polars()
    pair = pl.Struct({"0": pl.Int64, "1": pl.String})
    assert dict(frame.schema) == {"id": pl.Int64, "x": pl.Array(pl.Float32, (2, 3)), "pair": pair, "text": pl.String}
    assert_same(frame["x"].to_numpy(), np.stack([row["x"] for row in ROWS[1:]]))
    assert (ds[:0].to_polars().schema, ds["id"].to_polars()["value"].to_list()) == (frame.schema, list(range(6)))


def test_polars_gets_objects_where_it_has_no_type(path):
    row = {
        "any": 1,
        "ragged": np.ones((1, 2)),
        "complex": np.ones(2, "c8"),
        "wide": decimal.Decimal(10) ** 50 + 1,
        "text": "\ud800",
        "image": Image.new("L", (1, 1)),
    }
    rows = [row | {"x": np.eye(2)}, row | {"any": "one", "ragged": np.ones((2, 1)), "x": None}]
    snapshot.save(rows, path, exact=True)
    frame = snapshot.load(path).to_polars()
    for name in row:
        assert_same(frame[name].to_list(), [each[name] for each in snapshot.load(path)])
    assert frame["x"].to_list() == [[[1, 0], [0, 1]], None]
