import duckdb
import pandas as pd
import pyarrow as pa
import pytest

import snapshot
from tests.write.sources.reading import saved

FRAME = pd.DataFrame({"key": [1, 0, 1], "n": [1, 2, 3]}, pd.date_range("2024-01-01", periods=3))


@pytest.mark.parametrize("data", [FRAME.groupby("key"), FRAME.groupby("key")["n"], FRAME.resample("D")])
def test_pandas_groups_are_refused(tmp_path, data):
    with pytest.raises(snapshot.InvalidArgumentError, match=r"Aggregate it first.*list\(data\)"):
        snapshot.save(data, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_list_of_pandas_groups_can_be_mapped(tmp_path):
    groups = list(FRAME.groupby("key"))
    assert list(saved(tmp_path, groups, map=lambda pair: int(pair[1]["n"].sum()))) == [2, 4]


def test_the_bins_of_pd_cut_are_their_labels(tmp_path):
    frame = pd.DataFrame({"bin": pd.cut([1, 7, 99], [0, 5, 10])})
    assert [row["bin"] for row in saved(tmp_path, frame)] == ["(0, 5]", "(5, 10]", None]
    assert saved(tmp_path, frame.groupby("bin").size().rename("n").to_frame())[0] == {"bin": "(0, 5]", "n": 1}
    assert list(saved(tmp_path, pd.Series(pd.interval_range(0, 1)))) == ["(0, 1]"]


@pytest.mark.parametrize("options", [{}, {"workers": 2, "map": dict}])
def test_a_duckdb_relation(tmp_path, options):
    relation = duckdb.connect().sql("select range as i, [range] as l from range(3)")
    assert list(saved(tmp_path, relation, **options)) == [{"i": i, "l": [i]} for i in range(3)]


class Exporter:
    """Like many frames, it iterates over the names of its columns."""

    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return iter("a")

    def __arrow_c_stream__(self, requested_schema=None):
        return self.data.__arrow_c_stream__(requested_schema)


def test_anything_that_gives_an_arrow_stream(tmp_path):
    assert list(saved(tmp_path, Exporter(pa.table({"a": [1, 2]})))) == [{"a": 1}, {"a": 2}]
    assert list(saved(tmp_path, Exporter(pa.chunked_array([[1], [2]])))) == [1, 2]
