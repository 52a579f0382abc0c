"""`mode="cache"` leaves the path holding the input and map, and does no more work than that takes."""

import contextlib
import gzip
import json
import os
import pathlib
import shutil
import subprocess
import sys

import pyarrow.compute as pc
import pytest

import snapshot
from snapshot._write.sources import file_source, planning
from tests.golden import format_1_saves
from tests.support import tokenizers
from tests.support.processes import running
from tests.write.sources.reading import write

CALLS = []


@pytest.fixture(autouse=True)
def no_calls_yet():
    CALLS.clear()


def noted(row):
    CALLS.append(row)
    return row


def cached(data, path, **options):
    """The version, its rows, and the items that were mapped. With a `depends_on`, none of those is a replay."""
    CALLS.clear()
    version = snapshot.save(data, path, **{"map": noted, "mode": "cache", "depends_on": 0, **options}).version
    return version, list(snapshot.load(path, storage_options=options.get("storage_options"))), list(CALLS)


RANK = """
    import json, os, sys, tokenizers, snapshot
    folder = sys.argv[1]
    def tokenize(text):
        with open(f"{folder}/calls", "a") as calls:
            calls.write(".")
        return tokenizer.encode(text).ids
    for _ in sys.stdin:
        tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
        status = snapshot.save(f"{folder}/texts.jsonl", f"{folder}/tokens", map=tokenize, mode="cache")
        rows = snapshot.load(f"{folder}/tokens")
        print(json.dumps([status.version, rows.version, [list(map(int, row)) for row in rows]]), flush=True)
"""


def test_eight_processes_build_once_and_none_reads_stale_rows(tmp_path):
    texts = tokenizers.TEXTS * 200
    write(tmp_path / "texts.jsonl", "".join(f"{json.dumps(text)}\n" for text in texts))
    with contextlib.ExitStack() as stack, open(tmp_path / "said", "a") as said:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": said}
        ranks = [stack.enter_context(running(RANK, tmp_path, **pipes)) for _ in range(8)]
        calls = saved = 0
        for version, words in [(1, tokenizers.WORDS), (1, tokenizers.WORDS), (2, tokenizers.WORDS[::-1])]:
            tokenizer = tokenizers.backend(words)
            tokenizer.save(str(tmp_path / "tokenizer.json"))
            for rank in ranks:
                print(file=rank.stdin, flush=True)
            expected = [version, version, [tokenizer.encode(text).ids for text in texts]]
            assert [json.loads(rank.stdout.readline()) for rank in ranks] == [expected] * 8
            calls, before = (tmp_path / "calls").stat().st_size, calls
            assert 0 <= calls - before - (version - saved) * len(texts) <= 8 * 8  # each rank may replay eight items
            saved = version
    (line,) = (tmp_path / "said").read_text().splitlines()
    assert "map's global 'tokenizer' changed" in line


def test_a_script_may_be_moved_and_commented(tmp_path, path):
    script = "import sys, snapshot\nclass Step:\n    def __call__(self, n): return n * {}\n"
    script += "print(snapshot.save(range(3), sys.argv[1], map=Step(), mode='cache').version)"
    texts = {"a/one.py": script.format(2), "b/two.py": "# Doubles.\n" + script.format(2), "c/two.py": script.format(3)}
    runs = [[sys.executable, write(tmp_path / name, text), path] for name, text in texts.items()]
    assert [subprocess.check_output(run, text=True) for run in runs] == ["1\n", "1\n", "2\n"]


def test_a_resume_notices_a_changed_tokenizer(path):
    def save(words):
        tokenizer = tokenizers.tiktoken(words)
        return snapshot.save(tokenizers.TEXTS, path, map=lambda text: tokenizer.encode(text), mode="resume")

    assert save(b"fi").version == save(b"fi").version == 1
    with pytest.raises(snapshot.SourceChangedError, match=r"'tokenizer' changed.*mode='cache'"):
        save(b"sh")


def test_only_added_files_are_read(tmp_path, place, capsys):
    def save():
        return cached(tmp_path / "in", place.url, storage_options=place.options)

    write(tmp_path / "in" / "b.jsonl", "1\n2\n")
    assert [save(), save()] == [(1, [1, 2], [1, 2]), (1, [1, 2], [])]
    assert capsys.readouterr().err == ""
    write(tmp_path / "in" / "c.jsonl.gz", gzip.compress(b"3\n"))
    assert save() == (2, [1, 2, 3], [3])
    write(tmp_path / "in" / "a.jsonl", "0\n")
    assert [save(), save()] == [(3, [1, 2, 3, 0], [0]), (3, [1, 2, 3, 0], [])]
    assert capsys.readouterr().err.count("1 input file was added") == 2
    (tmp_path / "in" / "b.jsonl").unlink()
    assert save() == (4, [0, 3], [0, 3])
    assert "b.jsonl is gone" in capsys.readouterr().err


def test_files_count_by_content_and_a_hit_opens_none(tmp_path, path, monkeypatch):
    file = pathlib.Path(write(tmp_path / "in" / "a.csv", "n\n1\n"))
    assert cached(file.parent, path)[0] == 1
    before = sorted(path.rglob("*"))
    with monkeypatch.context() as patched:
        patched.delattr(planning, "_plan")
        assert cached(file.parent, path, engine="tcp://127.0.0.1:1") == (1, [{"n": 1}], [])
    assert cached(shutil.copytree(file.parent, tmp_path / "copy", copy_function=shutil.copy), path)[0] == 1
    assert sorted(path.rglob("*")) == before
    stat = file.stat()
    file.write_text("n\n2\n")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert cached(file.parent, path)[:2] == (2, [{"n": 2}])
    assert cached(snapshot.files(file.parent, text_columns="n"), path)[:2] == (3, [{"n": "2"}])


def test_added_files_may_take_the_input_past_the_size_that_is_hashed(tmp_path, path, monkeypatch, capsys):
    monkeypatch.setattr(file_source, "_MOST_FILES_HASHED", 1)
    for n in range(3):
        write(tmp_path / "in" / f"{n}.jsonl", f"{n}\n")
        assert cached(tmp_path / "in", path) == (n + 1, list(range(n + 1)), [n])
    assert "changed" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("first", "added", "options"),
    [
        (("a.csv", "n\n1\n"), ("b.csv", "n\nx\n"), {}),
        (("a.jsonl", '{"n": 1}\n'), ("b.jsonl", '{"n": "x"}\n'), {}),
        (("dog/1.png", "1"), ("cat/1.png", "2"), {"labels": "folder"}),
    ],
)
def test_a_file_that_changes_how_the_others_are_read_rebuilds_them(tmp_path, path, first, added, options):
    data = snapshot.files(tmp_path / "in", **options)
    for name, content in (first, added):
        write(tmp_path / "in" / name, content)
        snapshot.save(data, path, mode="cache")
    snapshot.save(data, tmp_path / "fresh")
    assert list(snapshot.load(path)) == list(snapshot.load(tmp_path / "fresh"))
    assert snapshot.save(data, path, mode="cache").version == 2


def test_an_unfinished_save_is_continued_extended_or_replaced(tmp_path, path):
    def flaky(n):
        if n == 2 and not os.path.lexists(tmp_path / "mended"):  # which no save observes
            raise OSError("a passing fault")
        return noted(n)

    write(tmp_path / "in" / "a.jsonl", "1\n2\n")
    for other in ("same", "more", "changed"):
        with pytest.raises(snapshot.SaveFailedError):
            cached(tmp_path / "in", tmp_path / other, map=flaky)
    (tmp_path / "mended").touch()
    assert cached(tmp_path / "in", tmp_path / "same", map=flaky) == (1, [1, 2], [2])
    assert cached(tmp_path / "in", tmp_path / "changed") == (1, [1, 2], [1, 2])
    write(tmp_path / "in" / "b.jsonl", "3\n")
    assert cached(tmp_path / "in", tmp_path / "more", map=flaky) == (1, [1, 2, 3], [2, 3])


def test_rows_from_another_input_or_map_are_no_hit(tmp_path):
    appended, forced, written = (tmp_path / name for name in "abc")
    snapshot.save([1], appended, map=noted, depends_on=0)
    snapshot.save([2], appended, map=noted, depends_on=0, mode="append")
    assert cached([2], appended) == (3, [2], [2])
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save([1, 0], forced, map=lambda n: 5 // n)
    snapshot.save([1, 0], forced, map=noted, depends_on=0, mode="resume", force=True)
    assert cached([1, 0], forced) == (2, [1, 0], [1, 0])
    with snapshot.Writer(written) as writer:
        writer.write(1)
    assert cached([1], written) == (2, [1], [1])


def test_depends_on(tmp_path, path, capsys):
    def version(depends_on):
        return cached([1], path, depends_on=depends_on)[0]

    folder = tmp_path / "model"
    write(folder / "deep" / "vocab.txt", "a")
    assert [version({"v": 1}), version({"v": 1}), version({"v": 2}), version([folder, "x"])] == [1, 1, 2, 3]
    assert version([shutil.copytree(folder, tmp_path / "moved"), "x"]) == 3
    write(folder / "deep" / "vocab.txt", "b")
    assert version([folder, "x"]) == 4
    assert "depends_on changed" in capsys.readouterr().err
    with pytest.raises(snapshot.SourceChangedError, match="depends_on"):
        cached([1], path, mode="resume", depends_on=3)
    for text in (str(folder / "deep" / "vocab.txt"), str(folder)):
        before = version(text)
        write(folder / "deep" / "vocab.txt", text)
        assert version(text) == version(text) == before + 1
    for bad, message in [(tmp_path / "missing", "Cannot read"), ((n for n in "a"), "Cannot compare")]:
        with pytest.raises(snapshot.InvalidArgumentError, match=message):
            version(bad)
    assert b"hunter2" not in b"".join(file.read_bytes() for file in path.rglob("*.json") if version("hunter2"))


def test_an_iterator_is_never_a_silent_hit(path):
    with pytest.raises(snapshot.InvalidArgumentError, match="depends_on"):
        cached(iter([1]), path, depends_on=None)
    assert not path.exists()
    assert [cached(iter([n]), path, depends_on=n)[:2] for n in (1, 1, 2)] == [(1, [1]), (1, [1]), (2, [2])]

    def made(tokenizer):
        return lambda: iter([len(tokenizer.encode("fish fish"))])

    assert [cached(made(tokenizers.tiktoken(merged)), path)[0] for merged in (b"fi", b"fi", b"xy")] == [3, 3, 4]


class Boxed:
    def __init__(self, value):
        self._value = value

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return [self._value][index]


@pytest.mark.parametrize(("make", "map_"), [(Boxed, None), (lambda n: [Boxed(n)], lambda box: box[0])])
def test_objects_in_the_input_count_by_their_content(path, make, map_):
    assert [cached(make(n), path, map=map_)[:2] for n in (1, 1, 2)] == [(1, [1]), (1, [1]), (2, [2])]


def test_a_snapshot_or_a_view_as_the_input(tmp_path, path):
    base = tmp_path / "base"
    snapshot.save([{"n": n} for n in range(4)], base)
    views = [
        lambda ds: ds,
        lambda ds: ds[1:],
        lambda ds: ds.rename_columns({"n": "m"}),
        lambda ds: ds.filter(pc.field("n") > 1),
        *(lambda ds, box=Boxed(n): ds.filter(lambda row: row["n"] > box[0]) for n in (0, 2)),  # noqa: B008
    ]
    for version, view in enumerate(views, 1):
        for _ in range(2):
            assert cached(view(snapshot.load(base)), path)[:2] == (version, list(view(snapshot.load(base))))
    assert cached(base, path)[0] == cached(base, path)[0] == 7
    snapshot.save([{"n": -n} for n in range(4)], base, mode="overwrite")
    assert cached(base, path)[:2] == (8, [{"n": -n} for n in range(4)])


def test_an_input_that_was_still_being_saved_is_no_change_later(tmp_path, path):
    with snapshot.Writer(tmp_path / "base", finish=False) as writer:
        writer.write(1)
    live = snapshot.load(tmp_path / "base", wait=True)
    snapshot.finish(tmp_path / "base")
    assert [cached(live, path), cached(snapshot.load(tmp_path / "base"), path)] == [(1, [1], [1]), (1, [1], [])]


def test_a_save_under_an_older_fingerprint_is_saved_again_once(path, capsys):
    shutil.copytree(format_1_saves.FOLDER / "finished", path)
    assert [cached(range(3), path), cached(range(3), path)] == [(2, [0, 1, 2], [0, 1, 2]), (2, [0, 1, 2], [])]
    assert "an earlier release saved it" in capsys.readouterr().err


def test_detached(path):
    jobs = [snapshot.distributed_save(range(3), path, mode="cache", depends_on=1) for _ in range(2)]
    assert [job.wait().version for job in jobs] == [1, 1]
    assert snapshot.distributed_save(range(3), path, mode="cache", depends_on=1).wait().rows == 3


@pytest.mark.parametrize("options", [{"force": True}, {"finish": False}, {"retry_skipped": True}])
def test_options_that_make_no_sense_with_it(path, options):
    with pytest.raises(snapshot.InvalidArgumentError):
        cached([1], path, **options)
    with pytest.raises(snapshot.InvalidArgumentError):
        snapshot.Writer(path, mode="cache")
    assert not path.exists()


def test_force_on_a_finished_save_says_that_nothing_is_mapped_again(path, capsys):
    snapshot.save(range(3), path, map=lambda n: n)
    assert snapshot.save(range(3), path, map=lambda n: -n, mode="resume", force=True).version == 1
    (said,) = capsys.readouterr().err.splitlines()
    assert "map's code changed" in said and "mode='cache'" in said


def test_a_delete_or_a_compaction_is_not_undone(tmp_path, path):
    def picky(row):
        return noted(row) if row != 3 or os.path.lexists(tmp_path / "mended") else 1 / 0

    def save(**options):
        return cached(tmp_path / "in", path, **{"map": picky, "max_errors": 1, **options})[1:]

    for name, text in {"a": "1\n2\n3\n", "b": "4\n"}.items():
        write(tmp_path / "in" / f"{name}.jsonl", text)
        save()
    snapshot.compact(path)
    snapshot.delete(path, lambda n: n == 2)
    snapshot.prune(path, older_than=0)
    snapshot.clean(path)
    assert save() == save(mode="resume") == ([1, 4], [])
    write(tmp_path / "in" / "c.jsonl", "5\n")
    assert save() == ([1, 4, 5], [5])
    snapshot.compact(path)
    (tmp_path / "mended").touch()
    assert save(mode="resume", retry_skipped=True) == ([1, 4, 5, 3], [3])
    assert save() == ([1, 4, 5, 3], [])
    with pytest.raises(snapshot.FailedPreconditionError, match=r"code changed.*deleted.*mode='overwrite'"):
        save(map=noted)
    assert list(snapshot.load(path)) == [1, 4, 5, 3]
    write(tmp_path / "in" / "a.jsonl", "1\n3\n")
    assert [save(map=noted, mode="overwrite")[0], save(map=noted)] == [[1, 3, 4, 5], ([1, 3, 4, 5], [])]
    modes = ["cache", "cache", "compact", "delete", "cache", "compact", "retry_skipped", "overwrite"]
    assert [version.mode for version in snapshot.versions(path)] == modes
