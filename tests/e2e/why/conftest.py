import json
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.e2e.harness import Manifest, Namespace
from tests.e2e.harness.kubectl import eventually
from tests.e2e.why.asking import Asker


@pytest.fixture
def ask(namespace: Namespace, tmp_path: Path) -> Iterator[Asker]:
    with Asker(namespace, tmp_path) as asker:
        yield asker


@pytest.fixture
def widget(namespace: Namespace) -> Iterator[str]:
    """An extended resource, of which one node has 2. No other test's pod can be in its way, or its victim."""
    kubectl, name = namespace.kubectl, f"example.com/{namespace.name}"
    node = min(node["metadata"]["name"] for node in kubectl.items("nodes", "kubernetes.io/hostname"))

    def offer(amount: str | None) -> None:
        change = {"status": {"capacity": {name: amount}, "allocatable": {name: amount}}}
        kubectl("patch", "node", node, "--subresource=status", "--type=merge", "-p", json.dumps(change))

    def offered() -> bool:
        # The kubelet may write over the change with a status that it read before it.
        if name in kubectl.get("node", node)["status"]["allocatable"]:
            return True
        offer("2")
        return False

    eventually(offered, f"node {node} to offer {name}")
    yield name
    offer(None)


@pytest.fixture
def cluster_object(namespace: Namespace) -> Iterator[Callable[[Manifest], str]]:
    """Makes an object that has no namespace, under the namespace's name, and removes it afterwards."""
    kinds = []

    def make(manifest: Manifest) -> str:
        kinds.append(manifest["kind"])
        namespace.kubectl.apply(
            manifest | {"metadata": {"name": namespace.name, **manifest.get("metadata", {})}}
        )
        return namespace.name

    yield make
    for kind in kinds:
        namespace.kubectl("delete", kind, namespace.name, "--ignore-not-found")
