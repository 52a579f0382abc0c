import concurrent.futures
import multiprocessing
import os
import socket
import subprocess
import sys

import pytest

import snapshot
from tests.support.processes import output_of
from tests.support.rows import eventually, round_trip


def test_the_smallest_distributed_save(place):
    job = snapshot.distributed_save(range(1), place.url, "local", storage_options=place.options)
    assert list(snapshot.load(place.url, wait=True, storage_options=place.options)) == [0]
    assert job.wait().state == job.status().state == "finished"
    with pytest.raises(snapshot.AlreadyExistsError):
        snapshot.distributed_save(range(1), place.url, "local", storage_options=place.options)


def test_a_distributed_save_outlives_its_caller(path, tmp_path):
    code = """
        import os, sys, time, snapshot
        go = sys.argv[2]
        def gated(i):
            while not os.path.exists(go):
                time.sleep(0.01)
            return i
        print(snapshot.distributed_save(range(50), sys.argv[1], map=gated, workers=2).status().state)
    """
    try:
        assert output_of(code, path, tmp_path / "go") == "writing\n"
        assert snapshot.status(path).rows == 0
    finally:
        (tmp_path / "go").touch()
    assert list(snapshot.load(path, wait=True, timeout=60)) == list(range(50))


def test_a_generator_is_saved_before_its_process_exits(path):
    output_of(
        "import sys, time, snapshot; snapshot.distributed_save((time.sleep(.1) or i for i in range(5)), sys.argv[1])",
        path,
    )
    assert list(snapshot.load(path)) == list(range(5))


def test_a_job_times_out_cancels_and_reports_failure(tmp_path):
    job = snapshot.distributed_save(range(5), "memory://job", map=lambda i: eventually((tmp_path / "go").exists))
    with pytest.raises(snapshot.WaitTimeoutError):
        job.wait(timeout=0.05)
    job.cancel()
    (tmp_path / "go").touch()
    with pytest.raises(snapshot.SaveFailedError, match="cancelled"):
        job.wait()
    with pytest.raises(snapshot.SaveFailedError, match="ZeroDivisionError"):
        snapshot.distributed_save(range(5), tmp_path / "failing", map=lambda i: 1 / i).wait()


@pytest.fixture
def processes():
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


def test_any_executor(processes, tmp_path):
    rows = round_trip(range(100), tmp_path / "a", map=lambda i: (i, os.getpid()), engine=processes)
    assert [i for i, pid in rows if pid != os.getpid()] == list(range(100))
    assert snapshot.distributed_save(iter(range(9)), tmp_path / "b", processes, map=lambda i: -i).wait().rows == 9
    with pytest.raises(snapshot.SaveFailedError, match="executor"):
        snapshot.save(range(5), tmp_path / "c", map=lambda i: os._exit(1), engine=processes)


@pytest.mark.parametrize("scheme", ["ray", "tcp"])
def test_an_unreachable_cluster_is_refused_before_anything_is_created(path, scheme):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # held, so that no other test's server gets the port
        with pytest.raises(snapshot.InvalidArgumentError, match="Cannot reach"):
            snapshot.distributed_save([1], path, f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}")
    assert not path.exists()


def test_a_missing_extra_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(snapshot.FailedPreconditionError, match="'ray' extra"):
        snapshot.save([1], path, engine="ray")


def test_saving_and_loading_import_no_extra(path):
    code = """
        import sys, snapshot
        snapshot.save([{"a": 1, "b": "text", "c": [0.5, None]}], sys.argv[1])
        list(snapshot.load(sys.argv[1]))
        print({"torch", "ray", "dask", "distributed", "s3fs", "gcsfs", "adlfs", "pandas", "PIL"} & set(sys.modules))
    """
    assert output_of(code, path) == "set()\n"


@pytest.mark.timeout(800)  # Ray's workers yield to every other test
@pytest.mark.parametrize("cluster", ["ray", "dask"])
def test_on_a_cluster(cluster, tmp_path):
    subprocess.run(
        [*loopback_only(), sys.executable, "-m", f"tests.write.engines.{cluster}_cluster", tmp_path], check=True
    )


def loopback_only():
    """A prefix that gives a command no network but loopback, where the machine allows it."""
    prefix = ["unshare", "--net", "--map-root-user", sys.executable, "-m", "tests.support.loopback"]
    try:
        return prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else []
    except FileNotFoundError:
        return []
