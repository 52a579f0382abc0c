"""`prune` with a record lost, on a full disk, and beside shared readers."""

import errno
import itertools

import pytest

import snapshot
from snapshot._storage import local
from snapshot._table import retention
from tests.support.processes import output_of
from tests.support.upkeep import files_of, rows, stored_chunks, write_rows


@pytest.fixture
def three(path):
    for version in range(3):
        write_rows(path, 10 * version, 10 * version + 10, mode="overwrite")
    return path


def kept(path):
    return [each.version for each in snapshot.versions(path) if not each.pruned]


def test_a_tag_outlives_the_newest_retention_record(three):
    snapshot.tag(three, "paper", 1)
    max(three.glob("manifest/*/retention/*/*")).unlink()
    assert snapshot.prune(three, older_than=0).kept == [1, 3]
    max(three.glob("manifest/*/retention/*/*")).unlink()
    assert (kept(three), list(snapshot.load(three, version="paper"))) == ([1, 3], rows(0, 10))


@pytest.mark.parametrize("witness", [lambda path: snapshot.prune(path, older_than=0), lambda p: snapshot.tag(p, "a")])
def test_with_the_newest_manifest_record_lost_nothing_is_removed(three, witness):
    witness(three)
    (newest := max(three.glob("manifest/*/0*/*"))).unlink()
    before = stored_chunks(three)
    for call in (snapshot.verify, lambda path: snapshot.prune(path, older_than=0)):
        with pytest.raises(snapshot.CorruptError, match=f"{newest} .* version 3"):
            call(three)
    assert stored_chunks(three) == before


def test_where_no_byte_can_be_written_prune_still_frees_space(three):
    snapshot.tag(three, "paper", 1)
    script = """
        import resource, sys, snapshot
        prune = snapshot.prune
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        print(prune(sys.argv[1], older_than=0).versions)
    """
    assert output_of(script, three).strip() == "[2]"
    assert stored_chunks(three) == sorted(files_of(three, 1) + files_of(three, 3))
    for call in (snapshot.load, lambda path, version: snapshot.tag(path, "late", version)):
        with pytest.raises(snapshot.NotFoundError, match="pruned"):
            call(three, version=2)
    assert snapshot.prune(three).kept == kept(three) == [1, 3]
    assert snapshot.verify(three).version == 3


def test_the_record_is_written_once_there_is_room(three, monkeypatch):
    full, add = len(stored_chunks(three)), local._TempFile.add

    def add_if_there_is_room(file, parts):
        if parts and len(stored_chunks(three)) == full:
            raise OSError(errno.ENOSPC, "No space left on device")
        add(file, parts)

    monkeypatch.setattr(local._TempFile, "add", add_if_there_is_room)
    assert snapshot.prune(three, older_than=0).versions == [1, 2]
    assert (kept(three), list(three.glob("manifest/*/pruned-*"))) == ([3], [])


def test_a_tag_that_races_with_such_a_prune_is_not_granted(three, monkeypatch):
    change = retention.change

    def marked_after_deciding(manifest, decide):
        monkeypatch.setattr(retention, "change", change)
        return change(manifest, lambda state: (decide(state), retention.mark(manifest, 3))[0])

    monkeypatch.setattr(retention, "change", marked_after_deciding)
    with pytest.raises(snapshot.NotFoundError, match="pruned"):
        snapshot.tag(three, "late", 1)
    assert kept(three) == [3]


def test_a_version_is_spared_while_a_shared_group_reads_it(three, capsys):
    with snapshot.load(three, version=1).shared("team") as reader:
        begun = list(itertools.islice(reader, 3))
        assert snapshot.prune(three, older_than=0).kept == [1, 3]
        assert "at work on version 1" in capsys.readouterr().err
        assert list(snapshot.load(three, version=1)) == begun + list(reader)
    assert snapshot.prune(three, older_than=0).versions == [1]
