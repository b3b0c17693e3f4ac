"""What the tests of tightly coupled jobs share."""

import json

from tests.e2e.harness import Job, Manifest


def evict(job: Job, pod: str) -> None:
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{job.kubectl.flags[-1]}/pods/{pod}/eviction"
    job.kubectl.run("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction).encode())


def two_rounds(job: Job) -> tuple[dict[int, Manifest], dict[int, Manifest]]:
    """Each round's attempts by worker. Fails unless there are two rounds, which do not overlap."""
    attempts = job.attempts()
    assert {each["attempt"] for each in attempts} == {0, 1}
    first, second = ({each["worker"]: each for each in attempts if each["attempt"] == n} for n in (0, 1))
    assert max(each["ended"] for each in first.values()) < min(each["started"] for each in second.values())
    return first, second
