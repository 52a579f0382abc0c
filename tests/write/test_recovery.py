"""Real processes and real signals."""

import concurrent.futures
import contextlib
import ctypes
import os
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest

import snapshot
from tests.support.processes import is_running, kill_group, output_of, running
from tests.support.rows import eventually, round_trip

# Each call is logged. Items are slow until the file `hurry` exists, so that a test decides how long the save lasts.
SAVE = """
    import json, os, sys, time, snapshot
    path, options, folder = sys.argv[1], json.loads(sys.argv[2]), os.environ["FOLDER"]
    def step(i):
        with open(os.environ["FOLDER"] + "/calls", "a") as log:
            log.write(f"{i}:{os.getpid()}\\n")
        if not os.path.exists(os.environ["FOLDER"] + "/hurry"):
            time.sleep(0.02)
        return i
    snapshot.save(range(int(os.environ["ROWS"])), path, map=step, mode="resume", **options)
"""
ROWS = 20_000


def saving(folder, url, options="{}", env=None):
    return running(SAVE, url, options, env={"FOLDER": str(folder), "ROWS": str(ROWS), **(env or {})})


def calls(folder):
    """The item and the process of each call so far."""
    lines = (folder / "calls").read_text().split("\n")[:-1] if (folder / "calls").exists() else []
    return [tuple(map(int, line.split(":"))) for line in lines]


def at_work(command, folder):
    """The command's children that have called `map`. It costs far less than asking a bucket."""
    callers = {pid for _, pid in calls(folder)}
    return [child for child in psutil.Process(command.pid).children() if child.pid in callers and is_running(child.pid)]


def live_workers(path):
    return [stream.pid for stream in snapshot.status(path).streams if stream.state == "writing"]


@pytest.mark.timeout(500)
def test_fifty_kills_change_nothing(place, tmp_path):
    rng, flush_interval, killed = random.Random(0), 0.3, 0
    options = f'{{"workers": 2, "flush_interval": {flush_interval}}}'
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        tail = pool.submit(
            lambda: list(snapshot.load(place.url, wait=True, timeout=120, storage_options=place.options))
        )
        for _ in range(10):
            with saving(tmp_path, place.url, options, place.env) as command:
                for _ in range(2):
                    eventually(lambda: len(at_work(command, tmp_path)) == 2)
                    for worker in at_work(command, tmp_path):
                        time.sleep(rng.uniform(0, 0.4))
                        worker.kill()
                        killed += 1
                    eventually(lambda worker=worker: not is_running(worker.pid))
                time.sleep(rng.uniform(0, 1.5))
                kill_group(command)
                killed += 2
        done_before = len(dict(calls(tmp_path)))
        (tmp_path / "hurry").touch()
        with saving(tmp_path, place.url, options, place.env) as command:
            assert command.wait() == 0
        assert tail.result() == list(range(ROWS))
    assert 0 < done_before < ROWS
    assert list(snapshot.load(place.url, storage_options=place.options)) == list(range(ROWS))
    assert len(calls(tmp_path)) - ROWS <= killed * flush_interval / 0.02
    snapshot.clean(place.url, storage_options=place.options)
    assert snapshot.verify(place.url, storage_options=place.options).rows == ROWS


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)])
@pytest.mark.parametrize("options", ["{}", '{"workers": 2}'])
def test_a_signal_commits_the_work_and_releases_it(path, tmp_path, options, number, code):
    with saving(tmp_path, path, options) as command:
        eventually(lambda: len(calls(tmp_path)) > 30 and snapshot.status(path).rows)
        workers = live_workers(path)
        os.killpg(command.pid, number)
        assert command.wait() == code
        assert not any(map(is_running, workers))
    assert snapshot.status(path).state == "stalled"
    (tmp_path / "hurry").touch()
    with saving(tmp_path, path) as command:
        assert command.wait() == 0
    assert list(snapshot.load(path)) == list(range(ROWS))
    assert len(calls(tmp_path)) <= ROWS + 2  # only the items that were under way


def test_workers_end_with_a_killed_parent_and_a_rerun_does_not_wait_for_the_lease(path, tmp_path, capsys, steady_clock):
    with saving(tmp_path, path, '{"workers": 2, "lease": 1000}') as command:
        eventually(lambda: len(live_workers(path)) == 2 and snapshot.status(path).rows)
        workers = live_workers(path)
        command.kill()
        eventually(lambda: not any(map(is_running, workers)))
    assert snapshot.status(path).state == "stalled"
    with pytest.raises(snapshot.WaitTimeoutError):
        list(snapshot.load(path, wait=True, timeout=0.2))
    assert "no writer is alive" in capsys.readouterr().err
    (tmp_path / "hurry").touch()
    with saving(tmp_path, path) as command:
        assert command.wait() == 0
    assert list(snapshot.load(path)) == list(range(ROWS))


def test_commands_share_one_save_and_a_frozen_one_changes_nothing(place, tmp_path):
    with contextlib.ExitStack() as stack:
        commands = [stack.enter_context(saving(tmp_path, place.url, '{"lease": 2}', place.env)) for _ in range(3)]
        streams = lambda: snapshot.status(place.url, storage_options=place.options).streams  # noqa: E731
        eventually(lambda: sum(stream.rows > 0 for stream in streams()) == 3)
        commands[0].send_signal(signal.SIGSTOP)
        (tmp_path / "hurry").touch()
        assert [command.wait() for command in commands[1:]] == [0, 0]
        before = snapshot.status(place.url, storage_options=place.options)
        commands[0].send_signal(signal.SIGCONT)
        assert commands[0].wait() == 0
    assert snapshot.verify(place.url, storage_options=place.options) == before
    assert list(snapshot.load(place.url, storage_options=place.options)) == list(range(ROWS))


def hold_the_gil(i):
    if i in (2, 3):
        ctypes.PyDLL(None).usleep(1_500_000)
    return i


def test_a_map_that_holds_the_gil_past_the_lease_finishes(path):
    assert round_trip(range(8), path, map=hold_the_gil, workers=2, lease=0.4) == list(range(8))


def crash_at_thirteen(i):
    if i == 13:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    return i


@pytest.mark.parametrize("make", [list, iter])
def test_an_item_that_segfaults_fails_the_save_and_is_named(path, make):
    with pytest.raises(snapshot.SaveFailedError, match=r"item 13, workers died 3 times \(SIGSEGV\)"):
        snapshot.save(make(range(40)), path, map=crash_at_thirteen, workers=2)


def test_a_full_disk_is_a_storage_error_and_the_save_resumes(path):
    # One row is past the limit by itself, as the size of chunks depends on the pace.
    code = """
        import random, resource, sys, snapshot
        if sys.argv[2] == "full":
            sys.dont_write_bytecode = True  # Python would keep a cut .pyc, and fail every later import of it
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
        noise = lambda i: random.Random(i).randbytes(60_000 if i == 100 else 1000)
        try:
            snapshot.save(range(200), sys.argv[1], map=noise, mode="resume")
        except snapshot.StorageError as error:
            print(error)
    """
    assert "Make room" in output_of(code, path, "full")
    assert snapshot.status(path).state == "stalled"
    assert not list(path.rglob("*.tmp"))
    assert output_of(code, path, "room") == ""
    assert list(snapshot.load(path)) == [random.Random(i).randbytes(60_000 if i == 100 else 1000) for i in range(200)]


def test_a_snapshot_removed_and_made_again_keeps_the_old_worker_out(path, tmp_path):
    with running(SAVE, path, "{}", env={"FOLDER": str(tmp_path), "ROWS": "2000"}, stderr=subprocess.PIPE) as command:
        eventually(lambda: snapshot.status(path).rows)
        command.send_signal(signal.SIGSTOP)
        os.waitpid(command.pid, os.WUNTRACED)
        path.rename(tmp_path / "gone")
        snapshot.save(["new"], path)
        (tmp_path / "hurry").touch()
        command.send_signal(signal.SIGCONT)
        assert "was removed" in command.stderr.read()
    assert list(snapshot.load(path)) == ["new"]


@pytest.mark.parametrize("made_again", [False, True])
@pytest.mark.parametrize("flushed_before", [False, True])
@pytest.mark.parametrize("call", ["flush", "close"])
def test_a_writer_never_calls_rows_durable_in_a_removed_snapshot(path, made_again, flushed_before, call):
    writer = snapshot.Writer(path, finish=False)
    if flushed_before:
        writer.write(1)
        writer.flush()
    shutil.rmtree(path)
    if made_again:
        snapshot.save(["new"], path)
    writer.write(2)
    with pytest.raises(snapshot.SaveFailedError, match="was removed"):
        getattr(writer, call)()
    with contextlib.suppress(snapshot.SaveFailedError):
        writer.close()
    assert list(snapshot.load(path)) == ["new"] if made_again else not path.exists()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)])
def test_a_signal_while_rows_are_encoded_loses_none(path, number, code):
    program = """
        import math, signal, sys, snapshot
        from snapshot._write.workers import background
        from snapshot._write.workers import chunk_writer
        encode, background._FIRST_FLUSH = chunk_writer.encode_captured, math.inf
        def disturbed(rows, lenient):
            signal.raise_signal(int(sys.argv[2]))
            return encode(rows, lenient)
        chunk_writer.encode_captured = disturbed
        path, mode = sys.argv[1], sys.argv[3]
        snapshot.save(iter(range(10)), path, flush_interval=600, mode=mode, finish=mode == "create")
    """
    for mode in ("create", "append"):
        with running(program, path / mode, int(number), mode, stderr=subprocess.DEVNULL) as command:
            assert command.wait() == code
        assert list(snapshot.load(path / mode, partial=True)) == list(range(10))
