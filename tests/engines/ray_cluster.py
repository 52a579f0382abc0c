import os
import pathlib
import sys

# Without these Ray binds the outside address of the machine, and reports usage.
os.environ |= {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
os.environ["RAY_AUTH_TOKEN"] = "dummy"  # or Ray writes one to the home folder

import ray
from ray.cluster_utils import Cluster

from tests.engines.cluster_checks import check

if __name__ == "__main__":
    node = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        second = cluster.add_node(**node)
        cluster.wait_for_nodes()
        ray.init(cluster.address, _node_ip_address="127.0.0.1")
        connect = f"import ray; ray.init('{cluster.address}', _node_ip_address='127.0.0.1')"
        check(
            pathlib.Path(sys.argv[1]), "ray", "ray", connect, lambda: cluster.remove_node(second, allow_graceful=False)
        )
    finally:
        ray.shutdown()
        cluster.shutdown()
