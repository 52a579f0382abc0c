import copy
import pickle
import random
import sys

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

import snapshot
from snapshot._write.fingerprint.stamps import digest
from tests.support.loading import count_reads


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    path, chance = tmp_path_factory.mktemp("images") / "data", random.Random(0)
    snapshot.save(({"image": chance.randbytes(50_000), "label": n % 3, "id": n} for n in range(300)), path)
    return path


def in_duckdb(ds):
    with duckdb.connect() as database:
        return database.sql("select label, count(*) from ds where id >= 3 group by label order by label").fetchall()


def in_polars(ds):
    return pl.scan_pyarrow_dataset(ds).filter(pl.col("id") >= 3).group_by("label").len().sort("label").collect().rows()


@pytest.mark.parametrize("count_labels", [in_duckdb, in_polars])
def test_a_label_count_reads_no_images(images, count_labels):
    dataset = snapshot.load(images)
    reads = count_reads(dataset)
    assert count_labels(dataset) == [(0, 99), (1, 99), (2, 99)]
    assert 0 < reads["bytes"] < snapshot.status(images).bytes / 100
    assert count_labels(snapshot.concat([dataset[:6], dataset[:4]])) == [(0, 2), (1, 1), (2, 1)]


QUERIES = [
    "select * from ds",
    "select count(*) from ds",
    "select s, x from ds where x > 1",
    "select x from ds where s is null or s in ('a', 'b')",
    "select d.k from ds where d.k <> 2",
    "select a.x, b.s from ds a join ds b on a.s = b.s order by all",
    "select s from ds limit 1",
]


def test_queries_give_what_they_do_on_the_whole_table(path):
    rows = [{"x": x, "s": s, "d": {"k": k}} for x, s, k in [(1.0, "a", 1), (2.5, None, 2), (None, "c", None)]]
    snapshot.save(rows, path, chunk_bytes=1)
    dataset = snapshot.load(path)
    with duckdb.connect() as ours, duckdb.connect() as theirs:
        ours.register("ds", dataset)
        theirs.register("ds", pa.table(dataset))
        for query in QUERIES:
            assert ours.sql(query).fetchall() == theirs.sql(query).fetchall(), query
        for view, name in ((dataset["x"], "value"), (dataset["x"].zip(dataset["s"]), '"0"')):
            ours.register("other", view)
            assert ours.sql(f"select {name} from other where {name} > 1").fetchall() == [(2.5,)]
    lazy = pl.scan_pyarrow_dataset(dataset)
    assert (lazy.collect().to_dicts(), lazy.select(pl.len()).collect().item()) == (rows, 3)
    for again in (pickle.loads(pickle.dumps(dataset)), copy.copy(dataset)):
        assert (type(again), list(again)) == (snapshot.Dataset, rows)


def test_only_duckdb_takes_it_for_arrows_dataset(images, path, monkeypatch):
    dataset = snapshot.load(images).select_columns(["id", "label"])
    in_duckdb(dataset)
    assert not isinstance(dataset, pyarrow.dataset.Dataset) and dataset.__class__ is snapshot.Dataset
    assert not any("pyarrow" in f"{kind} {kind.__module__}" for kind in type(dataset).__mro__)
    assert pl.from_arrow(dataset).len() == len(pl.DataFrame(dataset)) == snapshot.save(dataset, path).rows == 300
    with_duckdb = digest(dataset)
    monkeypatch.delitem(sys.modules, "duckdb")
    assert digest(dataset) == with_duckdb
