import concurrent.futures
import os
import pathlib
import subprocess
import sys
import time

import dask
import psutil
from distributed import Client, LocalCluster

import snapshot
from tests.support.rows import eventually, round_trip
from tests.write.engines.cluster_checks import check, check_it_grows, check_sigterm_costs_no_row
from tests.write.engines.concurrent_checks import check_a_slow_item_holds_up_no_other, check_an_interruption_cancels

SETTINGS = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def check_a_worker_may_close(folder, cluster):
    """SIGTERM has `dask worker` close, and Python exit, while its task goes on. It alone has what the save asks for."""
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
    command += ["--nthreads=1", "--host=127.0.0.1", "--no-dashboard", "--resources=GPU=1"]

    def step(i):
        time.sleep(0 if (folder / "hurry-up").exists() else 0.02)
        return i, os.getpid()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        saving = pool.submit(round_trip, range(5000), folder / "closing", map=step, engine="dask", resources={"GPU": 1})
        with subprocess.Popen(command) as first:
            try:
                eventually(lambda: snapshot.status(folder / "closing").rows)
            finally:
                first.terminate()
        assert not [stream for stream in snapshot.status(folder / "closing").streams if stream.state != "closed"]
        (folder / "hurry-up").touch()
        with subprocess.Popen(command) as second:
            try:
                rows = saving.result()
            finally:
                second.terminate()
    assert [i for i, _ in rows] == list(range(5000))
    assert {pid for _, pid in rows} == {first.pid, second.pid}


def supervises_here(path):
    return any(f"/{os.getpid()}/" in file.read_text() for file in path.glob("splits/*/alive/supervisor-*.json"))


if __name__ == "__main__":
    folder = pathlib.Path(sys.argv[1])
    # Or LocalCluster closes a worker for good, if 15 s after one death it finds it restarting from the next.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "10 minutes"})
    with LocalCluster(n_workers=2, **SETTINGS) as cluster, Client(cluster):
        check_a_slow_item_holds_up_no_other(folder, "dask")
        check_an_interruption_cancels(folder, "dask")
        check(folder, "dask", cluster.scheduler_address, "", lambda: psutil.Process(cluster.workers[0].pid).kill())
        check_a_worker_may_close(folder, cluster)
    for data in (list, iter):
        with LocalCluster(n_workers=1, **SETTINGS) as cluster, Client(cluster):
            if data is list:  # the supervisor dies each time too, more often than Dask would run it again
                cluster.scheduler.allowed_failures = 1
                check_sigterm_costs_no_row(folder, "dask", lambda: supervises_here(folder / "sigterm"))
            cluster.adapt(minimum=1, maximum=2, interval="200ms")
            check_it_grows(folder / data.__name__, data, engine="dask")
