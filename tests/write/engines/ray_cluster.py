import concurrent.futures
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
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.cluster_utils import Cluster

from tests.support.rows import eventually
from tests.write.engines.cluster_checks import check, check_it_grows, check_sigterm_costs_no_row
from tests.write.engines.concurrent_checks import check_a_slow_item_holds_up_no_other, check_an_interruption_cancels


def check_it_asks_for_gpus(folder, cluster, node):
    """This plays the autoscaler: it adds a node when the demand that an autoscaler reads calls for one."""

    def demand():
        status = get_cluster_status(cluster.address)
        return [b.bundle for d in status.resource_demands.ray_task_actor_demand for b in d.bundles_by_count]

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        saving = pool.submit(check_it_grows, folder, list, engine="ray", resources={"GPU": 1, "disk": 0.5})
        for _ in range(2):
            eventually(lambda: {"CPU": 1, "GPU": 1, "disk": 0.5} in demand())
            cluster.add_node(**node | {"num_gpus": 1, "resources": {"disk": 1}})
            eventually(lambda: list(folder.glob("worker-*")))
        assert saving.result() == {"0"}


if __name__ == "__main__":
    node = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        second = cluster.add_node(**node)
        cluster.wait_for_nodes()
        ray.init(cluster.address, _node_ip_address="127.0.0.1")
        connect = f"import ray; ray.init('{cluster.address}', _node_ip_address='127.0.0.1')"
        check_a_slow_item_holds_up_no_other(pathlib.Path(sys.argv[1]), "ray")
        check_an_interruption_cancels(pathlib.Path(sys.argv[1]), "ray")
        check(
            pathlib.Path(sys.argv[1]), "ray", "ray", connect, lambda: cluster.remove_node(second, allow_graceful=False)
        )
        check_sigterm_costs_no_row(pathlib.Path(sys.argv[1]), "ray")
        check_it_asks_for_gpus(pathlib.Path(sys.argv[1], "gpus"), cluster, node)
    finally:
        ray.shutdown()
        cluster.shutdown()
