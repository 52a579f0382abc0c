import shutil

import pytest

import snapshot
from tests.golden.history import FOLDER, KEPT, ROWS


def test_tagged_compacted_deleted_and_pruned_versions():
    found = [
        (v.mode, v.rows, v.added, v.deleted, v.skipped, v.map, v.tags, v.pruned) for v in snapshot.versions(FOLDER)
    ]
    assert found == [
        ("create", 3, 3, 0, 1, "parse", ["first"], False),
        ("append", 6, 3, 0, 0, None, [], True),
        ("compact", 6, 0, 0, 0, None, ["compacted"], False),
        ("delete", 5, 0, 1, 0, None, [], True),
        ("append", 8, 3, 0, 0, None, [], False),
    ]
    assert [list(snapshot.load(FOLDER, version=v)) for v in ("first", "compacted", None)] == [ROWS[:3], ROWS[:6], KEPT]
    assert snapshot.load(FOLDER).pack(4, "ids").stats.tokens == sum(len(row["ids"]) for row in KEPT)
    with pytest.raises(snapshot.NotFoundError, match="pruned"):
        snapshot.load(FOLDER, version=2)
    assert snapshot.verify(FOLDER).version == 5


def test_its_upkeep_goes_on(path):
    shutil.copytree(FOLDER, path)
    assert snapshot.prune(path, older_than=0).tags_with_deleted_rows == ["compacted"]
    snapshot.untag(path, "compacted")
    assert snapshot.compact(path).chunks == 1
    assert snapshot.prune(path, older_than=0).kept == [1, 6]
    assert list(snapshot.load(path)) == KEPT
