"""What e2e tests are written with. The fixtures are in tests/e2e/conftest.py.

    def test_greeting(namespace: Namespace, jobs: Jobs) -> None:
        job = namespace.submit(jobs.shell("hello", "echo hi from $JOBSCRIBE_WORKER_ID", replicas=2))
        job.wait_complete()
        assert job.log(1) == b"hi from 1\\n"

Run one against the test cluster with:

    make cluster-deploy e2e T='tests/e2e/test_lifecycle.py -k suspend'
"""

from tests.e2e.harness.chart import Chart
from tests.e2e.harness.job import Job
from tests.e2e.harness.kubectl import Kubectl, Manifest
from tests.e2e.harness.manifests import GATE, Jobs, claim, pod_spec
from tests.e2e.harness.namespace import Namespace
from tests.e2e.harness.target import ROOT, Target
from tests.e2e.harness.volume import Volume

__all__ = [
    "GATE",
    "ROOT",
    "Chart",
    "Job",
    "Jobs",
    "Kubectl",
    "Manifest",
    "Namespace",
    "Target",
    "Volume",
    "claim",
    "pod_spec",
]
