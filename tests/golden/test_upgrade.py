"""A change to a snapshot of format 1 upgrades it in place."""

import contextlib
import json
import shutil

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import snapshot
from snapshot._format.frames import Damaged
from snapshot._format.messages import END_OF_STREAM
from snapshot._migrations.format_1 import index_in_format_2
from snapshot._storage.store import open_store
from snapshot._table.manifest import Manifest
from tests.golden import format_1
from tests.golden.format_1_saves import FOLDER, ROWS, VIEWS, ids
from tests.support.upkeep import files_holding

MORE = [{"id": i, "tokens": [7] * 1000} for i in range(60, 160)]  # with narrow integers, groups and a tail
CHANGES = {
    "append": (lambda path: snapshot.save(MORE, path, mode="append"), ROWS + MORE),
    "overwrite": (lambda path: snapshot.save(MORE, path, mode="overwrite"), MORE),
    "compact": (snapshot.compact, ROWS),
    "delete": (lambda path: [snapshot.delete(path, pc.field("id") == 0), CHANGES["append"][0](path)], ROWS[1:] + MORE),
    "tag": (lambda path: snapshot.tag(path, "paper", 1), ROWS),
}


def marks(path):
    features = Manifest.open(open_store(path)).head.reader_features
    return json.loads((path / "snapshot.json").read_bytes())["format"], "upgraded" in features


@pytest.fixture
def old(path):
    return shutil.copytree(FOLDER / "appended", path)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_upgrades_and_old_versions_and_states_go_on(old, name):
    change, expected = CHANGES[name]
    dates = [each.date for each in snapshot.versions(old)]
    change(old)
    assert marks(old) == (2, True)
    assert [each.date for each in snapshot.versions(old)][:3] == dates
    assert [list(snapshot.load(old, version=v)) for v in (1, 3, None)] == [ROWS[:20], ROWS, expected]
    assert list(snapshot.load(old)["id"]) == [row["id"] for row in expected]
    assert snapshot.load(old).pack(8, "tokens").stats.tokens == sum(len(row["tokens"]) for row in expected)
    assert snapshot.verify(old).rows == len(expected)
    for case in map(json.loads, (FOLDER / "loaders.jsonl").read_text().splitlines()[::7]):
        version = 3 if name == "delete" else None  # or the deleted row would be left out
        resumed = VIEWS[case["view"]](snapshot.load(old, version=version)).loader(**case["settings"])
        resumed.load_state_dict(case["state"])
        assert ids(resumed) == case["rest"], case


def test_an_old_state_leaves_out_a_row_that_was_deleted_since(old):
    cases = map(json.loads, (FOLDER / "loaders.jsonl").read_text().splitlines())
    case = next(each for each in cases if each["settings"] == {"batch_size": 4} and [0, 1, 2, 3] in each["rest"])
    CHANGES["delete"][0](old)
    resumed = snapshot.load(old).loader(**case["settings"])
    resumed.load_state_dict(case["state"])
    assert ids(resumed) == [[n for n in batch if n != 0] for batch in case["rest"]] != case["rest"]


def test_damage_to_an_old_chunks_table_is_found():
    index = next((format_1.FOLDER / "none").glob("streams/*/*")).read_bytes()
    index = index[index.rindex(END_OF_STREAM) :]
    assert len(index_in_format_2(pa.py_buffer(index))) < len(index)
    for at in (15, 20, 24, 31, 56):  # the count, the first offset and size, and the second offset
        with pytest.raises(Damaged):
            index_in_format_2(pa.py_buffer(index[:at] + bytes([index[at] ^ 64]) + index[at + 1 :]))


def test_after_an_overwrite_pack_scans_nothing(old, capsys):
    snapshot.save(MORE, old, mode="overwrite")
    assert len(snapshot.load(old).pack(1000, "tokens")) == 100
    assert "scans" not in capsys.readouterr().err


def test_reading_and_refused_calls_leave_it_as_it_is(old):
    assert (len(snapshot.load(old)), snapshot.verify(old).rows) == (60, 60)
    snapshot.prune(old, older_than=0, dry_run=True)
    snapshot.delete(old, pc.field("id") == 0, dry_run=True)
    with contextlib.suppress(snapshot.AlreadyExistsError):
        snapshot.save(MORE, old)
    assert marks(old) == (1, False)


def test_it_takes_what_format_1_could_not_hold(old):
    snapshot.save([{"id": 60, "note": 1}, {"id": 61, "note": "a"}], old, mode="append", exact=True)
    assert [row["note"] for row in snapshot.load(old)[60:]] == [1, "a"]


def test_a_tag_holds_and_prune_frees_the_rest(path):
    shutil.copytree(format_1.FOLDER / "versions", path)
    snapshot.tag(path, "paper", 2)
    pruned = snapshot.prune(path, older_than=0)
    assert (pruned.versions, pruned.kept, pruned.bytes > 0) == ([1], [2, 3], True)
    assert list(snapshot.load(path, version="paper")) == format_1.PUSHED
    with pytest.raises(snapshot.NotFoundError, match="pruned"):
        snapshot.load(path, version=1)


def test_prune_erases_an_error_that_a_summary_kept(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("snapshot._table.records.Head.without_text", lambda head: head)  # as format 1 wrote them
        shutil.copytree(FOLDER / "failed", path)
        for _ in range(6):
            snapshot.save([1], path, mode="overwrite", compression=None)
    assert any(b"a bad item" in file.read_bytes() for file in path.glob("manifest/*/summaries/*/*"))
    snapshot.prune(path, older_than=0)
    assert files_holding(path, "a bad item") == []
