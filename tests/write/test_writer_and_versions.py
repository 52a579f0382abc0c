import concurrent.futures
import contextlib
import subprocess

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from tests.support.processes import kill_group, output_of, running
from tests.support.rows import eventually, round_trip


def test_threads_share_a_writer(path):
    def produce(name):
        for i in range(2000):
            writer.write({"name": name, "i": i})
            if i % 500 == 0:
                writer.flush()

    with snapshot.Writer(path, chunk_bytes="20KB") as writer, concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(produce, "abcd"))
    rows = list(snapshot.load(path))
    assert all([row["i"] for row in rows if row["name"] == name] == list(range(2000)) for name in "abcd")
    with pytest.raises(snapshot.InvalidArgumentError, match="closed"):
        writer.write({})


def test_batches_are_copied_and_keep_their_place_among_rows(path):
    buffer = np.array([1, 2])
    with snapshot.Writer(path) as writer:
        writer.write({"a": 0})
        writer.write_batch({"a": buffer})
        buffer += 2
        writer.write_batch(pa.table({"a": buffer}))
        buffer += 2
        with pytest.raises(snapshot.SchemaError, match="different lengths"):
            writer.write_batch({"a": [1], "b": []})
        writer.write({"a": 5})
    assert [row["a"] for row in snapshot.load(path)] == list(range(6))


def test_rows_are_published_on_a_timer_and_at_exit(path):
    with snapshot.Writer(path, finish=False, flush_interval=0.05) as writer:
        writer.write(1)
        eventually(lambda: snapshot.status(path).rows == 1)
    output_of("import sys, snapshot; snapshot.Writer(sys.argv[1], mode='append', flush_interval=99).write(2)", path)
    assert snapshot.finish(path).state == snapshot.finish(path).state == "finished"
    assert list(snapshot.load(path)) == [1, 2]


@pytest.mark.parametrize("finish", [True, False])
def test_an_exception_fails_only_a_finishing_writers_save(path, finish):
    with pytest.raises(ZeroDivisionError), snapshot.Writer(path, finish=finish) as writer:
        writer.write(1)
        writer.write(1 / 0)
    status = snapshot.status(path)
    assert (status.rows, status.state, "ZeroDivisionError" in (status.error or "")) == (
        1,
        "failed" if finish else "stalled",
        finish,
    )
    with snapshot.Writer(path, mode="resume") as writer:
        writer.write(2)
    assert list(snapshot.load(path)) == [1, 2]


def test_a_flush_raises_once_the_version_has_ended(path):
    writer = snapshot.Writer(path, mode="append", finish=False, flush_interval=99)
    with pytest.raises(snapshot.AlreadyExistsError, match="unfinished"):
        snapshot.save([1], path, mode="append")
    snapshot.finish(path)
    with pytest.raises(snapshot.SaveFailedError, match="is finished"):
        writer.flush()
    writer.write(1)
    for call in (writer.flush, writer.close):
        with pytest.raises(snapshot.SaveFailedError, match="is finished"):
            call()
    assert (list(snapshot.load(path)), list(path.glob("streams/*/*"))) == ([], [])


def test_versions(place):
    url, options = place.url, {"storage_options": place.options}
    snapshot.save([{"a": 1}], url, mode="append", metadata={"x": 1}, **options)
    first = snapshot.load(url, **options)
    assert round_trip([{"a": 2, "b": "x"}], url, mode="append", **options) == [{"a": 1, "b": None}, {"a": 2, "b": "x"}]
    assert round_trip(["other"], url, mode="overwrite", **options) == ["other"]
    snapshot.clean(url, **options)
    assert list(first) == list(snapshot.load(url, version=1, **options)) == [{"a": 1}]
    second = snapshot.load(url, version=2, **options)
    assert (len(second), second.metadata, snapshot.load(url, **options).metadata) == (2, {"x": 1}, {})
    assert snapshot.verify(url, **options).version == 3
    with pytest.raises(snapshot.NotFoundError, match="no version 4"):
        snapshot.load(url, version=4, **options)


def test_an_append_is_checked_before_any_row_is_published(path, tmp_path):
    snapshot.save([{"a": 1}], path)
    (tmp_path / "text.jsonl").write_text('{"a": "text"}\n')
    for data in ([{"a": "text"}], tmp_path / "text.jsonl"):
        with pytest.raises(snapshot.SchemaError, match=r"'a'.*string.*int64"):
            snapshot.save(data, path, mode="append")
        assert list(snapshot.load(path, partial=True)) == list(snapshot.load(path)) == [{"a": 1}]
    with pytest.raises(snapshot.SchemaError), snapshot.Writer(path, mode="append") as writer:
        writer.write({"a": b"bytes"})
    assert round_trip([{"a": 2}], path, mode="append") == [{"a": 1}, {"a": 2}]
    assert snapshot.load(path).version == 2


def test_an_overwrite_ends_the_running_save_and_its_readers(path):
    writer = snapshot.Writer(path)
    writer.write("old")
    writer.flush()
    tail, rows = snapshot.load(path, wait=True), []
    snapshot.save(["new"], path, mode="overwrite")
    with pytest.raises(snapshot.SaveFailedError, match="overwritten"):
        rows.extend(tail)
    with pytest.raises(snapshot.SaveFailedError, match="replaced"):
        writer.close()
    assert (rows, list(snapshot.load(path, version=1))) == (["old"], ["new"])


def test_save_can_leave_the_version_open(path):
    snapshot.save(range(3), path, mode="append", finish=False)
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save([3, "x"], path, map=abs, mode="append", finish=False)
    assert snapshot.save([-4], path, map=abs, workers=2, mode="append", finish=False).state == "stalled"
    assert snapshot.finish(path).version == 1
    assert list(snapshot.load(path)) == [0, 1, 2, 3, 4]


def test_eight_processes_append_at_once_while_some_are_killed(place):
    code = """
        import sys, snapshot
        with snapshot.Writer(sys.argv[1], mode="append", finish=False) as writer:
            print("ready", flush=True)
            sys.stdin.readline()
            for i in range(10**9 if int(sys.argv[2]) < 3 else 40):
                writer.write((int(sys.argv[2]), i))
                if i % 4 == 3:
                    writer.flush()
                    print(i + 1, flush=True)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        producers = [stack.enter_context(running(code, place.url, n, env=place.env, **pipes)) for n in range(8)]
        assert [producer.stdout.readline() for producer in producers] == ["ready\n"] * 8
        for producer in producers:
            producer.stdin.close()
        for producer in producers[:3]:
            producer.stdout.readline()
            kill_group(producer)
        flushed = [int(("4 " + producer.stdout.read()).split()[-1]) for producer in producers]
        assert [producer.wait() for producer in producers[3:]] == [0] * 5
    snapshot.finish(place.url, storage_options=place.options)
    rows = list(snapshot.load(place.url, storage_options=place.options))
    for number, count in enumerate(flushed):
        own = [i for name, i in rows if name == number]
        assert own == list(range(max(count, len(own))))
