"""What a task meets on its way to a worker."""

import concurrent.futures
import itertools
import re
import subprocess
import sys
import time

import pytest

import snapshot
from tests.support.processes import output_of
from tests.support.rows import round_trip


class RunsAgain(concurrent.futures.ThreadPoolExecutor):
    """Each task that leaves cleanly, as one does on a signal, is run again."""

    def submit(self, function, *arguments):
        def until_it_returns():
            while True:
                try:
                    return function(*arguments)
                except KeyboardInterrupt:
                    continue

        return super().submit(until_it_returns)


class RunsTwiceAtOnce(concurrent.futures.ThreadPoolExecutor):
    def submit(self, function, *arguments):
        super().submit(function, *arguments)
        return super().submit(function, *arguments)


@pytest.mark.parametrize("kind", [RunsAgain, RunsTwiceAtOnce])
def test_a_task_that_runs_twice_writes_over_nothing(path, kind):
    calls = itertools.count(1)

    def step(i):
        if kind is RunsAgain and next(calls) % 50 == 0:
            raise KeyboardInterrupt
        time.sleep(0.002)
        return i

    with kind(2) as executor:
        assert round_trip(range(200), path, map=step, engine=executor, workers=1, chunk_bytes=200) == list(range(200))
    assert snapshot.verify(path).rows == 200
    assert len(list((path / "streams").iterdir())) > 1


def test_a_traceback_names_the_users_file_and_line(tmp_path):
    (tmp_path / "steps.py").write_text("def step(i):\n    return [1 / n for n in [i]]\n")
    (tmp_path / "zero.jsonl").write_text("1\n0\n")
    (tmp_path / "main.py").write_text(
        "import snapshot\nsnapshot.save(iter([0]), 'b', workers=1,\n  map=lambda i: 1 / i)\n"
    )
    commands = {
        ("-m", "snapshot_cli", "save", "zero.jsonl", "a", "--map", "steps.py:step", "--workers", "1"): ("steps", 2),
        ("main.py",): ("main", 3),
    }
    for command, (file, line) in commands.items():
        errors = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True).stderr
        assert re.search(rf'{file}\.py", line {line}, in .*\n.*1 / ', errors), errors
        assert "<dynamic-code>" not in errors


@pytest.mark.parametrize(
    "resources", [{"GPU": 0}, {"GPU": -1}, {"GPU": "1"}, {"GPU": True}, {"GPU": float("nan")}, {1: 1}, "GPU", 1]
)
def test_resources_are_positive_amounts(path, resources):
    with pytest.raises(snapshot.InvalidArgumentError, match="positive numbers"):
        snapshot.save([1], path, engine="dask", resources=resources)


def test_only_clusters_take_resources(path):
    (path.parent / "in.jsonl").write_text("1\n")
    command = [sys.executable, "-m", "snapshot_cli", "save", path.parent / "in.jsonl", path, "--resources", "GPU=0.5"]
    assert "Only Ray and Dask" in subprocess.run(command, capture_output=True, text=True).stderr
    assert not path.exists()


def test_progress_leaves_other_bars_alone_and_windows_is_told(path):
    code = """
        import sys, tqdm
        sys.platform, real = "win32", sys.platform
        try:
            import snapshot
        except ImportError as error:
            print("POSIX" in str(error))
        sys.platform = real
        import snapshot
        snapshot.save([1], sys.argv[1], progress=True)
        print(tqdm.tqdm.monitor_interval, tqdm.tqdm.monitor)
    """
    assert output_of(code, path) == "True\n10 None\n"
