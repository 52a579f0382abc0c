import datetime
import functools
import pickle
import time

import pytest

import snapshot
from snapshot._storage.clock import Clock
from snapshot._storage.store import Store, open_store
from snapshot._table.log import create_record
from snapshot._table.manifest import Manifest
from snapshot._table.records import Position, seal, token_of
from tests.support.upkeep import files_holding, files_of, rows, stored_chunks, write_rows


def parse(row, password):
    return {"i": int(row["text"])}


def test_versions_say_how_each_was_made(either_format, tmp_path):
    path, began = either_format, datetime.datetime.now(datetime.UTC)
    (tmp_path / "a.txt").write_text("1\n2\nx\n")
    snapshot.save(tmp_path / "*.txt", path, map=functools.partial(parse, password="hunter2"), max_errors=1)
    snapshot.save([{"i": 3}], path, mode="append")
    snapshot.compact(path)
    snapshot.delete(path, lambda row: row["i"] == 2)
    snapshot.save(snapshot.load(path), tmp_path / "copy")
    write_rows(path, 0, 5, mode="overwrite")
    write_rows(path, 5, 9, finish=False)
    found = snapshot.versions(path)
    assert [(v.version, v.mode, v.rows, v.added, v.deleted, v.skipped, v.inputs, v.map) for v in found] == [
        (1, "create", 2, 2, 0, 1, [f"{tmp_path}/*.txt"], f"{__name__}.parse"),
        (2, "append", 3, 1, 0, 0, ["list"], None),
        (3, "compact", 3, 0, 0, 0, [], None),
        (4, "delete", 2, 0, 1, 0, [], None),
        (5, "overwrite", 5, 5, 0, 0, [], None),
    ]
    assert began <= found[0].date <= found[-1].date <= datetime.datetime.now(datetime.UTC)
    assert found[2].bytes == (path / files_of(path, 3)[0]).stat().st_size
    assert snapshot.versions(tmp_path / "copy")[0].inputs == [f"{path} version 4"]


def test_versions_of_the_release_have_their_modes():
    found = snapshot.versions(f"{__file__.rpartition('/write/')[0]}/golden/format-1/versions")
    assert [version.mode for version in found][:3] == ["create", "overwrite", "append"]


@pytest.mark.parametrize(
    "item",
    [
        "https://ann:hunter2@example.org/a.jpg",
        f"https://example.org/{'long/' * 30}a.jpg?expires=1&signature={'x' * 60}hunter2",
        b"https://example.org/a.jpg?" + b"x" * 90 + b"hunter2",
        {"url": "abfs://box/a.jpg?sig=hunter2"},
        "Max retries exceeded with url: /a.jpg?token=hunter2 (refused)",
    ],
)
def test_errors_keep_no_credential(path, item):
    def fetch(item):
        raise OSError(f"403 for {item}")

    with pytest.raises(snapshot.SaveFailedError) as caught:
        snapshot.save([item, item], path, map=fetch, max_errors=1)
    assert "a.jpg" in str(caught.value)
    assert "hunter2" not in f"{caught.value} {caught.value.item} {snapshot.status(path)}"
    assert files_holding(path, "hunter2") == []


def test_tags(place):
    path, options = place.url, {"storage_options": place.options}
    write_rows(path, 0, 3, **options)
    assert snapshot.tag(path, "paper", **options) == snapshot.tag(path, "paper", **options) == 1
    write_rows(path, 3, 5, **options)
    assert snapshot.tag(path, "2025.06/β", "paper", **options) == 1
    assert [version.tags for version in snapshot.versions(path, **options)] == [["2025.06/β", "paper"], []]
    assert list(snapshot.load(path, version="paper", **options)) == rows(0, 3)
    with pytest.raises(snapshot.AlreadyExistsError, match="names version 1"):
        snapshot.tag(path, "paper", **options)
    snapshot.untag(path, "paper", **options)
    for call in (
        lambda: snapshot.load(path, version="paper", **options),
        lambda: snapshot.untag(path, "paper", **options),
    ):
        with pytest.raises(snapshot.NotFoundError, match=r"no tag 'paper'.*2025.06"):
            call()
    with pytest.raises(snapshot.NotFoundError, match="no version 3"):
        snapshot.tag(path, "next", 3, **options)


def test_what_cannot_be_tagged(path):
    write_rows(path, 0, 3, finish=False)
    with pytest.raises(snapshot.NotFinishedError):
        snapshot.tag(path, "early", 1)
    with pytest.raises(snapshot.WaitTimeoutError, match="the tag 'later'"):
        snapshot.load(path, version="later", wait=True, timeout=0.01)
    for name in ("", "12", "-x", "a b", "a\n", "x" * 101, 3, None):
        with pytest.raises(snapshot.InvalidArgumentError):
            snapshot.tag(path, name)


def test_age_counts_from_when_a_version_was_replaced(path, monkeypatch):
    for days_ago in (400, 30, 8, 6, 1):
        monkeypatch.setattr(Clock, "date", lambda _, days_ago=days_ago: time.time() - days_ago * 86400)
        write_rows(path, days_ago, days_ago + 1, mode="overwrite")
    monkeypatch.undo()
    snapshot.tag(path, "first", 1)
    before = sorted(path.rglob("*"))
    for age, versions in [("9d", []), ("1w", [2]), (datetime.timedelta(days=2), [2, 3]), ("12h", [2, 3, 4]), (3e6, [])]:
        assert snapshot.prune(path, older_than=age, dry_run=True).versions == versions
    tried = snapshot.prune(path, dry_run=True)
    assert sorted(path.rglob("*")) == before
    size = (path / files_of(path, 2)[0]).stat().st_size
    assert snapshot.prune(path) == tried
    assert (tried.versions, tried.files, tried.bytes, tried.kept) == ([2], files_of(path, 2), size, [1, 3, 4, 5])
    assert [version.pruned for version in snapshot.versions(path)] == [False, True, False, False, False]
    for age in ("soon", -1, float("nan"), True, None, "1y"):
        with pytest.raises(snapshot.InvalidArgumentError, match="older_than"):
            snapshot.prune(path, older_than=age)


def test_a_pruned_version_says_so_however_it_is_reached(path):
    write_rows(path, 0, 20)
    held = snapshot.load(path)
    write_rows(path, 20, 30, mode="overwrite")
    snapshot.prune(path, older_than=0)
    calls = [
        lambda: snapshot.load(path, version=1),
        lambda: snapshot.tag(path, "late", 1),
        lambda: list(held),
        lambda: held[15],
        lambda: list(pickle.loads(pickle.dumps(held)).loader(4, shuffle=True)),
    ]
    for call in calls:
        with pytest.raises(snapshot.NotFoundError, match=r"Version 1 .* was pruned"):
            call()
    snapshot.verify(path)
    (path / files_of(path)[0]).unlink()
    with pytest.raises(snapshot.CorruptError, match="missing"):
        list(snapshot.load(path))


def test_verify_finds_damage_in_any_kept_version_and_in_the_tags(path):
    write_rows(path, 0, 30)
    snapshot.tag(path, "first")
    snapshot.delete(path, lambda row: row["i"] == 15)
    snapshot.tag(path, "second")
    for file in [*(path / name for name in stored_chunks(path)), *path.glob("manifest/*/retention/*/*")]:
        data = file.read_bytes()
        file.write_bytes(data[:50] + bytes([data[50] ^ 1]) + data[51:])
        with pytest.raises(snapshot.CorruptError, match=str(file)):
            snapshot.verify(path)
        file.write_bytes(data)


def test_a_running_overwrite_and_the_version_before_it_are_kept(path):
    write_rows(path, 0, 5)
    write_rows(path, 5, 10, mode="overwrite", finish=False)  # replaced before it finishes
    write_rows(path, 10, 15, mode="overwrite", finish=False)
    assert snapshot.prune(path, older_than=0).versions == []
    assert list(snapshot.load(path)) == rows(0, 5)
    snapshot.finish(path)
    assert len(snapshot.prune(path, older_than=0).files) == 2
    assert stored_chunks(path) == files_of(path)
    assert list(snapshot.load(path)) == rows(10, 15)


def test_a_summary_keeps_no_error_and_a_reader_still_gets_it(path):
    with pytest.raises(ValueError), snapshot.Writer(path) as writer:
        for row in range(78):
            writer.write(row)
            writer.flush()
        raise ValueError("a private row")
    assert Manifest.open(open_store(path)).log.length == 80
    assert len([name for name in open_store(path).walk() if b"a private row" in (path / name).read_bytes()]) == 1
    with pytest.raises(snapshot.SaveFailedError, match="a private row"):
        list(snapshot.load(path, wait=True))


def test_an_author_knows_its_record_after_an_erasure(path, monkeypatch):
    snapshot.save(["x"], path, map=int, max_errors=1)
    snapshot.save([1], path, mode="append")
    tokens = {file: token_of(file.read_bytes()) for file in path.glob("manifest/*/0*/*")}
    snapshot.prune(path, older_than=0)
    assert tokens == {file: token_of(file.read_bytes()) for file in tokens}
    monkeypatch.setattr(Store, "create", lambda store, name, data: seal(name, token_of(data), Position(2)))
    assert create_record(open_store(path), "record.json", Position(1)) is None
