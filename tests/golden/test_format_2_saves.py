import json
import shutil

import pytest

import snapshot
from tests.golden.format_1_saves import ROWS, STOP_AT, start_save
from tests.golden.format_2_saves import DELETED, FOLDER, SKIPPED, loader, size_of, without


@pytest.mark.parametrize(("name", "state"), [("finished", "finished"), ("failed", "failed"), ("killed", "stalled")])
def test_a_save_goes_on_from_its_rows(path, name, state):
    shutil.copytree(FOLDER / name, path)
    assert snapshot.status(path).state == state
    assert list(snapshot.load(path, partial=True)) == (ROWS if name == "finished" else ROWS[:STOP_AT])
    assert start_save(path, {"force": True}).wait() == 0
    assert list(snapshot.load(path)) == ROWS
    assert snapshot.verify(path).version == (2 if name == "finished" else 1)  # which holds the new fingerprint


def test_a_skipped_item_is_tried_again(path):
    shutil.copytree(FOLDER / "skipped", path)
    assert ["a bad item" in item.error for item in snapshot.status(path).skipped_items] == [True]
    assert start_save(path, {"force": True, "retry_skipped": True}).wait() == 0
    assert list(snapshot.load(path)) == [*without(SKIPPED), ROWS[SKIPPED]]


@pytest.mark.parametrize("folder", ["format-1-saves", "format-2-saves"])
def test_an_open_version_takes_more_writers(path, folder):
    shutil.copytree(FOLDER.with_name(folder) / "pushed", path)
    with snapshot.Writer(path, mode="append") as writer:
        for row in ROWS[30:]:
            writer.write(row)
    assert (snapshot.load(path).version, list(snapshot.load(path))) == (1, ROWS)


@pytest.mark.parametrize(
    ("name", "later"),
    [
        ("appended", []),
        ("killed-delete", []),
        ("format-1-deleted", [without(*DELETED)]),
        ("deleted", [without(3), without(*DELETED), without(*DELETED), [*without(*DELETED), ROWS[3]]]),
    ],
)
def test_every_version_opens(name, later):
    found = [list(snapshot.load(FOLDER / name, version=each.version)) for each in snapshot.versions(FOLDER / name)]
    assert found == [ROWS[:20], ROWS[:40], ROWS, *later]
    assert snapshot.verify(FOLDER / name).version == len(found)


def test_a_tag_outlives_a_compaction_and_a_prune():
    path = FOLDER / "compacted"
    assert [each.pruned for each in snapshot.versions(path)] == [False, True, True, False]
    assert (list(snapshot.load(path, version="first")), list(snapshot.load(path))) == (ROWS[:20], ROWS)


def test_a_killed_delete_goes_on_with_its_chunks(path):
    shutil.copytree(FOLDER / "killed-delete", path)
    written = set(path.glob("streams/*/*"))
    assert snapshot.status(path).unfinished_rewrite
    assert snapshot.delete(path, lambda row: row["id"] in DELETED).deleted == 2
    assert (list(snapshot.load(path)), set(path.glob("streams/*/*"))) == (without(*DELETED), written)


def test_a_derived_snapshot_opens():
    assert list(snapshot.load(FOLDER / "derived")) == list(map(size_of, without(3)))
    assert "version 4" in snapshot.versions(FOLDER / "derived")[0].inputs[0]


def test_states_resume_in_their_versions():
    for case in json.loads((FOLDER / "states.json").read_text()).values():
        resumed = loader(FOLDER / "deleted")
        resumed.load_state_dict(case["state"])
        assert [batch["id"].tolist() for batch in resumed] == case["rest"]
