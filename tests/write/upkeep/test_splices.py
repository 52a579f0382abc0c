"""A rewrite records what it changed, and a reader starts from a checkpoint."""

import pyarrow.compute as pc
import pytest

import snapshot
from snapshot._storage.store import Store
from snapshot._table import id_files, swap
from tests.support.upkeep import rows, write_rows


def manifest_bytes(path):
    return sum(file.stat().st_size for file in path.glob("manifest/**/*.json") if "summaries" not in file.parts)


def test_a_delete_does_not_list_the_chunks_that_it_keeps(path):
    write_rows(path, 0, 200, each=2)
    before = manifest_bytes(path)
    snapshot.delete(path, pc.field("i") == 77)
    snapshot.clean(path)
    assert manifest_bytes(path) - before < 1500


def test_every_version_is_right_across_checkpoints_summaries_and_chains_of_ids(path, monkeypatch):
    monkeypatch.setattr(swap, "_MOST_SPLICES", 5)
    monkeypatch.setattr(id_files, "_FEW_RUNS", 0)
    monkeypatch.setattr(id_files, "_LONGEST_CHAIN", 3)
    write_rows(path, 0, 120, each=3)
    expected = [rows(0, 120)]
    for step in range(14):
        snapshot.delete(path, pc.field("i") == step * 7)
        expected.append([row for row in expected[-1] if row["i"] != step * 7])
        if step % 2:
            write_rows(path, 120 + step // 2, 121 + step // 2)
            expected.append(expected[-1] + rows(120 + step // 2, 121 + step // 2))
    for version, wanted in enumerate(expected, 1):
        ds = snapshot.load(path, version=version)
        assert list(ds.with_row_ids()) == [row | {"row_id": row["i"]} for row in wanted]
        assert ds.pack(8, "ids").stats.tokens == sum(len(row["ids"]) for row in wanted)
    snapshot.prune(path, older_than=0)
    assert snapshot.verify(path).rows == len(expected[-1])

    read, names = Store.read, []
    monkeypatch.setattr(Store, "read", lambda store, name: names.append(name) or read(store, name))
    assert list(snapshot.load(path)) == expected[-1]
    numbers = {int(name[-14:-5]) for name in names if name.startswith("manifest/")} - {0, 1}  # 1 has the rows' type
    assert max(numbers) - 20 < min(numbers) > 50


def test_lost_ids_are_damage(path):
    write_rows(path, 0, 5)
    snapshot.delete(path, pc.field("i") == 1)
    next(path.glob("manifest/*/ids/*")).unlink()
    for call in (snapshot.verify, lambda path: snapshot.load(path).with_row_ids()[0]):
        with pytest.raises(snapshot.CorruptError, match=r"ids/.* is missing"):
            call(path)
