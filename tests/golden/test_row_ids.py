import shutil

import pytest

import snapshot
from snapshot._table import gate
from tests.golden import format_1_saves
from tests.golden.row_ids import ADDED, CHANGED, DELETED, FOLDER, ROWS

THINNED = [row for row in ROWS if row["i"] not in DELETED]
NEWEST = [*(CHANGED if row["i"] == CHANGED["i"] else row for row in THINNED), ADDED, {"i": 401, "ids": [1]}]
KNOWN_TO_THE_SECOND_RELEASE = frozenset({"exact", "mixed", "surrogates", "list_records"})


def test_rows_keep_their_ids():
    for version, rows in (("thinned", THINNED), (None, NEWEST)):
        ds = snapshot.load(FOLDER / "edited", version=version)
        assert list(ds.with_row_ids()) == [row | {"row_id": row["i"]} for row in rows]
    diff = snapshot.diff(FOLDER / "edited", "thinned")
    assert (list(diff.changed), list(diff.added), list(diff.deleted)) == ([CHANGED], NEWEST[-2:], [])


def test_ids_go_on(path):
    shutil.copytree(FOLDER / "edited", path)
    snapshot.delete(path, lambda row: row["i"] > 399)
    snapshot.upsert(path, [{"i": 402, "ids": []}], "i")
    assert list(snapshot.load(path).with_row_ids()["row_id"]) == [*(row["i"] for row in THINNED), 402]


def test_upgraded_and_spliced_versions_open():
    assert list(snapshot.load(FOLDER / "upgraded")) == [*format_1_saves.ROWS, {"id": 60, "tokens": [1] * 50}]
    assert list(snapshot.load(FOLDER / "spliced")) == ROWS[:302]


@pytest.mark.parametrize(
    ("name", "named"), [("edited", "'row_ids', 'splices'"), ("upgraded", "'upgraded'"), ("spliced", "'splices'")]
)
def test_a_release_without_a_feature_refuses_it_by_name(path, monkeypatch, name, named):
    shutil.copytree(FOLDER / name, path)
    snapshot.verify(path)
    monkeypatch.setattr(gate, "READER_FEATURES", KNOWN_TO_THE_SECOND_RELEASE)
    for call in (
        snapshot.load,
        snapshot.clean,
        snapshot.prune,
        lambda path: snapshot.save([1], path, mode="overwrite"),
    ):
        with pytest.raises(snapshot.FailedPreconditionError, match=f"newer features? {named}"):
            call(path)
