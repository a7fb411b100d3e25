"""A Ray cluster whose nodes are all on this machine, and which speaks only on loopback."""

import logging
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

ROOT = Path(__file__).parents[2]

ON_LOOPBACK = {
    # Or Ray learns its address by connecting to a public DNS server, and listens there. It reads this on import.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # It would report even that they are off.
    "RAY_USAGE_STATS_REPORT_URL": "",
}
_ON_A_BUSY_MACHINE = {
    "RAY_worker_niceness": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_health_check_timeout_ms": "120000",
    "RAY_worker_register_timeout_seconds": "600",
    "RAY_agent_register_timeout_ms": "600000",
    "RAY_raylet_start_wait_time_s": "60",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "300",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "300",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
}


@contextmanager
def private_home() -> Iterator[Path]:
    """Sets the environment in which Ray may be imported and started. Ray's files go into the folder."""
    # Not a test's own folder, in which the paths of Ray's sockets would be too long.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Unless this file describes the cluster, Ray asks the clouds' metadata addresses which of them it is on.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        paths = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(ROOT)}
        with patch.dict(os.environ, ON_LOOPBACK | _ON_A_BUSY_MACHINE | paths):
            os.environ.pop("RAY_ADDRESS", None)
            yield Path(home)


@contextmanager
def local_nodes(environments: Sequence[Mapping[str, str]], cpus: int) -> Iterator[Any]:
    """A node for each environment, the first being the head. This process is connected as a driver."""
    with private_home():
        import ray
        from ray.cluster_utils import Cluster

        if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise RuntimeError("Ray was imported before it could be kept to loopback")
        cluster = Cluster()
        try:
            for environment in environments:
                with patch.dict(os.environ, environment):
                    cluster.add_node(
                        num_cpus=cpus,
                        node_ip_address="127.0.0.1",
                        include_dashboard=False,
                        include_log_monitor=False,
                        no_monitor=True,
                        object_store_memory=80 * 2**20,
                    )
                # `add_node` sets it for the head, and the patch has just taken it away again.
                os.environ["RAY_AUTH_MODE"] = "token"
            os.environ["RAY_ADDRESS"] = cluster.address
            ray.init(cluster.address, logging_level=logging.ERROR, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
