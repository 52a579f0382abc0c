"""No link inside a snapshot is followed."""

import contextlib
import os
import shutil

import pytest

import snapshot


def read_shared(path):
    with snapshot.load(path).shared("team") as rows:
        return list(rows)


CALLS = [
    lambda path: list(snapshot.load(path)),
    read_shared,
    snapshot.verify,
    snapshot.status,
    lambda path: snapshot.save([9], path, mode="append"),
    lambda path: snapshot.tag(path, "kept"),
    lambda path: snapshot.delete(path, "value = 1"),
    snapshot.clean,
    lambda path: snapshot.prune(path, older_than=0),
]


def contents(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("links") / "original"
    for _ in range(2):
        snapshot.save(range(3), path, mode="overwrite")
    read_shared(path)
    return path


@pytest.mark.parametrize(
    "pattern", ["groups", "groups/*/*/log", "streams", "streams/*", "splits", "plans", "manifest/*", "manifest/*/0*"]
)
def test_nothing_outside_is_changed(original, path, tmp_path, pattern):
    shutil.copytree(original, path)
    outside = tmp_path / "outside"
    outside.mkdir()
    for number, folder in enumerate(list(path.glob(pattern))):
        target = folder.rename(outside / str(number))
        (target / "empty").mkdir()
        (target / "mine.tmp").write_text("mine")
        folder.symlink_to(target)
    before, refusals = contents(outside), []
    for call in CALLS:
        try:
            call(path)
        except snapshot.SnapshotError as error:
            refusals.append(str(error))
        assert contents(outside) == before
    assert any("is a symbolic link" in refusal for refusal in refusals)


@pytest.mark.parametrize("pattern", ["snapshot.json", "streams/*/*", "manifest/*/0*/*"])
@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_no_file_outside_is_read_and_no_pipe_waited_for(original, path, pattern, kind):
    shutil.copytree(original, path)
    for file in list(path.glob(pattern)):
        file.unlink()
        file.symlink_to(original / file.relative_to(path)) if kind == "link" else os.mkfifo(file)
    with pytest.raises(snapshot.SnapshotError, match="symbolic link" if kind == "link" else None):
        list(snapshot.load(path))


def test_the_snapshots_own_path_may_be_a_link(original, path, tmp_path):
    path.symlink_to(shutil.copytree(original, tmp_path / "real"))
    for call in CALLS:
        call(path)
    with contextlib.closing(iter(snapshot.load(path))) as rows:
        assert list(rows) == [0, 2, 9]
