"""A job does not depend on the operator staying up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest

from tests.e2e.harness import GATE, Chart, Jobs, Namespace
from tests.e2e.harness.kubectl import eventually, run

pytestmark = pytest.mark.disruptive


@contextmanager
def operator_down(chart: Chart) -> Iterator[None]:
    chart.kubectl("scale", "deployment/jobscribe", "--replicas=0")
    try:
        chart.wait_stopped()
        yield
    finally:
        chart.kubectl("scale", "deployment/jobscribe", "--replicas=1")


def test_job_ends_correctly_when_the_operator_is_killed(
    namespace: Namespace, jobs: Jobs, restored_chart: Chart, need: Callable[[str], str]
) -> None:
    job = namespace.submit(jobs.shell("steady", f"echo before; {GATE}; echo after", replicas=2))
    job.wait_workers(running=2)
    pods = {pod["metadata"]["uid"] for pod in job.pods()}
    operator = restored_chart.operator_pod()
    container = operator["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")

    node = operator["spec"]["nodeName"].removeprefix("node")
    run([need("cluster_script"), "node-exec", node, "ctr", "tasks", "kill", "--signal", "KILL", container])
    job.open_gate("0-0", "0-1")
    job.wait_complete()

    last = eventually(
        lambda: restored_chart.operator_pod()["status"]["containerStatuses"][0]["lastState"],
        "the operator's pod to show the kill",
    )
    assert last["terminated"]["exitCode"] == 137
    assert [job.log(worker) for worker in range(2)] == [b"before\nafter\n"] * 2
    assert job.outcomes() == [(0, "Succeeded"), (1, "Succeeded")]
    assert {each["pod_uid"] for each in job.attempts()} == pods
    assert job.pods() == []


def test_workers_retry_and_finish_with_no_operator(
    namespace: Namespace, jobs: Jobs, restored_chart: Chart
) -> None:
    script = f"echo attempt $JOBSCRIBE_ATTEMPT; {GATE}; [ $JOBSCRIBE_WORKER_ID$JOBSCRIBE_ATTEMPT != 10 ]"
    job = namespace.submit(jobs.shell("alone", script, replicas=2))
    job.wait_workers(running=2)
    outcomes = [(0, "Succeeded"), (1, "Failed"), (1, "Succeeded")]

    with operator_down(restored_chart):
        job.open_gate("0-0", "0-1")
        eventually(lambda: job.outcomes() == outcomes, "both workers to succeed")
        assert job.status()["phase"] == "Running"
    job.wait_complete()

    assert (job.log(0), job.log(1)) == (b"attempt 0\n", b"attempt 0\nattempt 1\n")
    assert job.outcomes() == outcomes
    assert job.status()["failures"] == 1
    assert job.pods() == []
