"""A real Ray cluster on loopback: a head that takes no work, and two nodes. Run as a script, it is that cluster."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

import psutil

SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's way to stay on loopback.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "1000",
    "GLOO_SOCKET_IFNAME": "lo",
}


@contextmanager
def two_nodes():
    """Yields the environment that reaches the cluster, and each node's raylet."""
    with TemporaryDirectory() as scratch:
        environment = SETTINGS | {"RAY_TMPDIR": scratch}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with psutil.Popen([sys.executable, __file__], env=os.environ | environment, **pipes) as cluster:
            try:
                address, raylets = json.loads(cluster.stdout.readline())
                yield environment | {"RAY_ADDRESS": address}, list(map(psutil.Process, raylets))
            finally:
                switch_off(cluster)


def switch_off(root):
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # That process asks the cloud's metadata addresses where it is, even with the dashboard and usage statistics off.
    assert hasattr(Node, "start_api_server")
    Node.start_api_server = lambda *_, **__: None
    shared = {"num_gpus": 0, "object_store_memory": 2**27, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=shared | {"num_cpus": 0, "no_monitor": True})
    nodes = [cluster.add_node(num_cpus=2, **shared) for _ in range(2)]
    print(json.dumps([cluster.address, [node.all_processes["raylet"][0].process.pid for node in nodes]]), flush=True)
    sys.stdin.read()
