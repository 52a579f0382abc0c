"""Going on after a failure, and refusing to when the job has changed."""

import collections
import concurrent.futures
import functools
import json
import operator
import re
import time

import numpy as np
import pytest

import snapshot
from snapshot._write.fingerprint.stamps import digest
from tests.support.processes import output_of
from tests.support.rows import eventually, round_trip


class Flaky:
    """Fails at one item, once. Its state is private, so it is no part of the fingerprint."""

    def __init__(self, at, then=lambda item: item):
        self._at, self._then, self._calls = at, then, []

    def __call__(self, item):
        self._calls.append(item)
        if item == self._at:
            self._at = None
            raise OSError("a passing fault")
        return self._then(item)


@pytest.mark.parametrize("make", [list, iter])
def test_resume_maps_only_what_is_missing(path, make):
    flaky = Flaky(60)
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save(make(range(100)), path, map=flaky)
    with pytest.raises(snapshot.AlreadyExistsError):
        snapshot.save(make(range(100)), path, map=flaky)
    with pytest.raises(snapshot.NotFinishedError, match="resume"):
        snapshot.load(path)
    for _ in range(2):
        assert round_trip(make(range(100)), path, map=flaky, mode="resume") == list(range(100))
    assert flaky._calls == [*range(61), *range(60, 100)]


def test_resume_within_the_rows_of_one_item(path, tmp_path):
    def explode(item):
        for i in range(10):
            if (item, i) == (1, 4) and not (tmp_path / "fixed").exists():
                raise KeyboardInterrupt
            yield item * 10 + i

    with pytest.raises(KeyboardInterrupt):
        snapshot.save(range(3), path, map=explode)
    assert (snapshot.status(path).state, snapshot.status(path).rows) == ("stalled", 14)
    (tmp_path / "fixed").touch()
    assert round_trip(range(3), path, map=explode, mode="resume") == list(range(30))


@pytest.mark.parametrize("map_", [None, lambda item: item])
@pytest.mark.parametrize("second", [[0, 1, 9, 3, 4], [0, 1]])
def test_an_iterator_must_repeat_itself(path, map_, second):
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save(map(Flaky(3), range(5)), path, map=map_)
    with pytest.raises(snapshot.SourceChangedError, match="does not repeat itself"):
        snapshot.save(iter(second), path, map=map_, mode="resume")
    assert round_trip(iter(second), path, map=map_, mode="resume", force=True) == [0, 1, 2, *second[3:]]


def defined(source, **names):
    exec(source, names)
    return names["f"]


def closing_over(k):
    return lambda x: x * k


CHANGES = {
    "map's code": (lambda x: x + 1, lambda x: x + 2),
    "map's defaults": (lambda x, k=1: x * k, lambda x, k=2: x * k),
    "closure variable 'k'": (closing_over(np.float32(1)), closing_over(np.float32(2))),
    "global 'K'": tuple(defined("def f(x): return x * K['k']", K={"k": k}) for k in (1, 2)),
    "global 'g'": tuple(defined(f"def g(x): return x + {k}\ndef f(x): return g(x)") for k in (1, 2)),
    "map's arguments": tuple(functools.partial(pow, exp=k) for k in (1, 2)),
    "not used": (None, lambda x: x),
}


@pytest.mark.parametrize("what", CHANGES)
def test_a_changed_map_is_named_even_on_a_finished_save(path, what):
    first, second = CHANGES[what]
    snapshot.save(range(3), path, map=first)
    assert snapshot.save(range(3), path, map=first, mode="resume").version == 1
    with pytest.raises(snapshot.SourceChangedError, match=what):
        snapshot.save(range(3), path, map=second, mode="resume")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (range(3), range(1, 4)),
        ([{"a": 1}], [{"a": 2}]),
        ([2**63, {1: 2, "a": 1}], [2**63, {1: 3, "a": 1}]),
        (np.eye(2), np.ones((2, 2))),
    ],
)
def test_changed_data_is_noticed(path, first, second):
    snapshot.save(first, path, map=str)
    with pytest.raises(snapshot.SourceChangedError, match="the input changed"):
        snapshot.save(second, path, map=str, mode="resume")


def test_the_fingerprint_is_the_same_in_every_process(path):
    code = """
        import sys, threading, snapshot
        WORDS, LOCK, MODEL = {"a", "b", "c", "d"}, threading.Lock(), None
        class Step:
            def __call__(self, row):
                global MODEL
                MODEL = MODEL or object()
                with LOCK:
                    return row["w"] in WORDS and row["w"] not in {"x", "y", "z"}
        for _ in range(2):
            print(snapshot.save([{"w": "a", "s": {"p", "q", "r"}}], sys.argv[1], map=Step, mode="resume").rows)
    """
    for seed in "12":
        assert output_of(code, path, env={"PYTHONHASHSEED": seed}) == "1\n1\n"


def test_force_keeps_the_published_rows_and_goes_on_with_the_change(path):
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save(range(10), path, map=lambda i: 10 // (4 - i))
    for force in (True, False):
        assert round_trip(range(10), path, map=lambda i: -i, mode="resume", force=force) == [
            2,
            3,
            5,
            10,
            *range(-4, -10, -1),
        ]
    assert round_trip(range(12), path, map=lambda i: -i, mode="resume", force=True)[9:] == [-9, -10, -11]
    assert snapshot.status(path).version == 2


def test_force_with_files_fixed_grown_added_and_removed(tmp_path, path):
    folder = tmp_path / "in"
    folder.mkdir()

    def put(name, *lines):
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(line) if line else '{broken'}\n" for line in lines))

    put("b", "b1")
    put("c", "c1", "c2", None, "c4")
    put("d", "d1", "d2", "d3")
    with pytest.raises(snapshot.InputError, match="Line 3"):
        snapshot.save(folder, path)
    (folder / "c.jsonl").unlink()
    put("a", "a1")
    put("b", "b1", "b2")
    with pytest.raises(snapshot.SourceChangedError, match=r"c\.jsonl is gone.*a\.jsonl is new"):
        snapshot.save(folder, path, mode="resume")
    rows = round_trip(folder, path, mode="resume", force=True)
    assert rows == ["b1", "c1", "c2", "a1", "b2", "d1", "d2", "d3"]
    put("c", "c1", "c2", "c3", "c4")
    assert round_trip(folder, path, mode="resume", force=True) == [*rows, "c3", "c4"]


def test_cancel_then_resume_then_clean(path, tmp_path):
    def gated(i):
        if i == 5:
            eventually((tmp_path / "go").exists)
        return i

    with concurrent.futures.ThreadPoolExecutor() as pool:
        saving = pool.submit(snapshot.save, range(5000), path, map=gated)
        eventually(lambda: snapshot.status(path).rows == 5)
        status = snapshot.status(path)
        assert (status.state, status.held_up_by) == ("writing", status.streams[0].name)
        assert snapshot.cancel(path).state == "failed"
        (tmp_path / "go").touch()
        with pytest.raises(snapshot.SaveFailedError, match="cancelled"):
            saving.result()
    assert snapshot.clean(path) == []
    assert round_trip(range(5000), path, map=gated, mode="resume") == list(range(5000))
    stream = next(path.glob("streams/*"))
    orphans, foreign = (
        [stream / "99.arrows.zst", stream / "98.arrows.0123456789ab.tmp"],
        [stream / "notes.txt", path / "a.tmp"],
    )
    for file in orphans + foreign:
        file.touch()
    listed = snapshot.clean(path, dry_run=True)
    assert all(file.exists() and str(file.relative_to(path)) in listed for file in orphans)
    assert snapshot.clean(path) == listed
    assert [file.exists() for file in orphans + foreign] == [False, False, True, True]
    assert snapshot.cancel(path).state == "finished"
    assert snapshot.verify(path).rows == 5000


def test_the_fingerprint_sees_into_plain_values_of_libraries():
    import pandas
    import polars

    maps = [
        operator.itemgetter,
        lambda k: {"x": k}.get,
        lambda k: re.compile(str(k)).findall,
        lambda k: closing_over(pandas.DataFrame({"a": [k]})),
        lambda k: closing_over(polars.DataFrame({"a": [k]})),
        lambda k: closing_over(pandas.Series(pandas.to_datetime([k], utc=True))),
        lambda k: closing_over(pandas.Timestamp(k)),
        lambda k: closing_over(pandas.Index([k])),
        lambda k: closing_over(collections.deque([k])),
    ]
    for make in maps:
        assert digest(make(1)) == digest(make(1)) != digest(make(2))


def test_force_never_saves_again_what_came_before_an_append(tmp_path, path):
    a, b = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    a.write_text("1\n")
    b.write_text("2\n{\n")
    snapshot.save(a, path)
    with pytest.raises(snapshot.InputError):
        snapshot.save(b, path, mode="append")
    b.write_text("2\n3\n")
    with pytest.raises(snapshot.SourceChangedError, match=r"holds a\.jsonl already"):
        snapshot.save(snapshot.files(a, b), path, mode="resume", force=True)
    assert round_trip(b, path, mode="resume", force=True) == [1, 2, 3]
    for everything in (snapshot.files(a, b), [1, 2, 3]):
        with pytest.raises(snapshot.SourceChangedError, match="saved twice"):
            snapshot.save(everything, path, mode="resume", force=True)


def test_force_keeps_the_batch_size_of_a_batch_that_is_partly_saved(path):
    def halves(batch):
        yield batch[:4]
        raise OSError("a passing fault")

    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save(range(8), path, map=halves, map_batch_size=8)
    with pytest.raises(snapshot.SourceChangedError, match="map_batch_size=8"):
        snapshot.save(range(8), path, map=list, map_batch_size=2, mode="resume", force=True)
    assert round_trip(range(8), path, map=list, map_batch_size=8, mode="resume", force=True) == list(range(8))


def test_cancel_does_not_wait_for_a_map_that_hangs_on_an_iterator(path):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        saving = pool.submit(snapshot.save, iter([0, 120]), path, map=time.sleep, workers=1)
        eventually(lambda: snapshot.status(path).rows == 1)
        snapshot.cancel(path)
        with pytest.raises(snapshot.SaveFailedError, match="cancelled"):
            saving.result(60)


@pytest.mark.parametrize(("first", "second"), [(list, iter), (iter, list)])
def test_force_does_not_mix_the_positions_of_sequences_and_iterators(path, first, second):
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save(first(range(4)), path, map=Flaky(2))
    with pytest.raises(snapshot.SourceChangedError, match="a sequence and an iterator"):
        snapshot.save(second(range(4)), path, mode="resume", force=True)
    assert round_trip(first(range(4)), path, mode="resume", force=True) == [0, 1, 2, 3]
