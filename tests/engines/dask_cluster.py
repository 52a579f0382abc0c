import pathlib
import sys

import psutil
from distributed import Client, LocalCluster

from tests.engines.cluster_checks import check

if __name__ == "__main__":
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**settings) as cluster, Client(cluster):
        worker = psutil.Process(cluster.workers[0].pid)
        check(pathlib.Path(sys.argv[1]), "dask", cluster.scheduler_address, "", worker.kill)
