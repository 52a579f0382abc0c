import json
import shutil

import pytest

import snapshot
from snapshot._read.fetch.blocks import BlockReader
from tests.golden.format_2 import CODECS, DOCUMENTS, EXACT, FOLDER, ROWS, large_rows, shuffled
from tests.support.loading import version_of
from tests.support.rows import assert_same, round_trip


@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_opens_whole_and_by_column(codec):
    ds, rows = snapshot.load(FOLDER / codec), large_rows(codec)
    assert_same(list(ds), rows)
    for name in rows[0]:
        assert_same(list(ds[name]), [row[name] for row in rows])
    reader = BlockReader(version_of(ds))
    index = reader.index(0)
    assert len(index.tail.groups) > 1
    assert list(index.tail.columns) == ["label"]
    assert "uint16" in str(index.schema)
    assert reader.lengths(0, "ids").tolist() == [len(row["ids"]) for row in rows]
    assert snapshot.verify(FOLDER / codec).rows == len(rows)


def test_its_shuffled_order_stays():
    assert shuffled(FOLDER / "zstd") == json.loads((FOLDER / "shuffled.json").read_text()).split()


def test_every_type_and_exact_rows():
    assert_same(list(snapshot.load(FOLDER / "types")), ROWS)
    assert_same(list(snapshot.load(FOLDER / "exact")), EXACT)


def test_totals_open_through_summaries_and_take_an_append(path):
    shutil.copytree(FOLDER / "totals", path)
    assert round_trip([[1, 2, 3]], path, mode="append") == [*DOCUMENTS, [1, 2, 3]]
    assert snapshot.load(path).pack(8).stats.tokens == sum(map(len, DOCUMENTS)) + 3
    assert snapshot.verify(path).chunks > 64
