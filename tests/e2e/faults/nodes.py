"""Faults that only the project's own test cluster can make. Each acts inside one node's namespaces."""

import contextlib
from collections.abc import Iterator

from tests.e2e.harness import Kubectl, Namespace, claim
from tests.e2e.harness.kubectl import condition, eventually, run


class Nodes:
    def __init__(self, script: str) -> None:
        self._script = script

    def run(self, node: int, *command: str, check: bool = True) -> bool:
        return run([self._script, "node-exec", str(node), *command], check=check).returncode == 0

    def signal(self, kubectl: Kubectl, pod: str, container: str, name: str) -> None:
        """Signals a container's first process, once it runs. SIGKILL then takes all its others too."""
        node, identity = eventually(lambda: _running(kubectl, pod, container), f"{container} in {pod} to run")
        self.run(node, "ctr", "tasks", "kill", "--signal", name, identity)

    def kill(self, kubectl: Kubectl, pod: str, container: str) -> None:
        """kill -9, and waits for the container's successor."""
        before = eventually(lambda: _running(kubectl, pod, container), f"{container} in {pod} to run")
        self.signal(kubectl, pod, container, "KILL")
        eventually(lambda: _running(kubectl, pod, container) not in (None, before), f"{container} to restart")

    @contextlib.contextmanager
    def partition(self, node: int, address: str) -> Iterator[None]:
        """The node's packets to a pod on another node vanish."""
        self.run(node, "ip", "route", "add", "blackhole", address)
        try:
            yield
        finally:
            self.run(node, "ip", "route", "del", "blackhole", address)

    @contextlib.contextmanager
    def power_cut(self, kubectl: Kubectl, node: int) -> Iterator[None]:
        run([self._script, "stop-node", str(node)])
        try:
            yield
        finally:
            run([self._script, "start-node", str(node)])
            eventually(lambda: _usable(kubectl.get("node", f"node{node}")), f"node {node} to be ready")

    @contextlib.contextmanager
    def small_claim(self, namespace: Namespace, name: str, *, node: int, size: str) -> Iterator[str]:
        """A claim on a tmpfs. Yields the folder's path on the node."""
        folder = f"/run/{namespace.name}-{name}"
        self.run(node, "mkdir", folder)
        self.run(node, "mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "tmpfs", folder)
        volume = f"{namespace.name}-{name}"
        on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [f"node{node}"]}
        spec = {
            "storageClassName": volume,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "local": {"path": folder},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        }
        manifest = {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": volume},
            "spec": spec,
        }
        namespace.kubectl.apply(manifest, claim(name, storageClassName=volume))
        try:
            yield folder
        finally:
            namespace.kubectl("delete", "pv", volume, "--wait=false")
            self.run(node, "umount", "--lazy", folder, check=False)


def pin_claim(namespace: Namespace, name: str, node: int) -> None:
    """A ReadWriteOnce claim on that node, and so an archive pod there."""
    selector = {"matchLabels": {"test-cluster-node": str(node)}}
    namespace.kubectl.apply(claim(name, selector=selector))


def node_of(pod: dict) -> int:
    return int(pod["spec"]["nodeName"].removeprefix("node"))


def _usable(node: dict) -> bool:
    return bool(condition(node, "Ready")) and not node["spec"].get("taints")


def _running(kubectl: Kubectl, name: str, container: str) -> tuple[int, str] | None:
    pod = kubectl.get("pod", name)
    status = pod.get("status", {})
    for each in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        if each["name"] == container and "running" in each["state"]:
            return node_of(pod), each["containerID"].removeprefix("containerd://")
    return None
