"""Pods that are going away, and take longer about it than they should."""

from datetime import datetime, timedelta

from jobscribe.api import names
from jobscribe.api.program import PodSet
from jobscribe.api.quantities import parse_duration
from jobscribe.api.steering import RunView
from jobscribe.controller.decisions import Decision
from jobscribe.controller.observe import node_is_lost
from jobscribe.controller.settings import Settings
from jobscribe.kube.cluster import Cluster, Object

RECHECK_SECONDS = 5


def is_leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def quick_to_remove(pods: PodSet, seen: list[Object], view: RunView) -> list[Object]:
    """The pods to delete with the user's own grace period, since their logs do not need the lengthened one.

    The tap enforces the user's on workers, but another container may ignore SIGTERM too. This must be the
    pod's first deletion: the kubelet does not shorten a grace period that has begun.
    """
    spec, info = pods.template["spec"], view.info
    has_others = len(spec["containers"]) > 1 or spec.get("initContainers")
    no_new_attempts = info.verdict or info.suspended or info.round.stopping
    if not has_others or not no_new_attempts:
        return []
    return [
        pod
        for pod in seen
        if pod["metadata"]["labels"].get(names.GROUP_LABEL) == pods.group
        and pod["metadata"]["uid"] not in view.awaited_pods
        and not is_leaving(pod)
    ]


def is_stranded(pod: Object, *, node_lost: bool | None, timeout: timedelta, now: datetime) -> bool:
    """A StatefulSet never replaces a pod whose node cannot confirm that it has gone."""
    grace_ends = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"])
    if node_lost is None:
        # With no right to read nodes, only a pod that outstays its whole grace period shows a lost one.
        return now >= grace_ends + timeout
    grace = timedelta(seconds=pod["metadata"].get("deletionGracePeriodSeconds", 0))
    return node_lost and now >= grace_ends - grace + timeout


async def remove_stranded(
    cluster: Cluster, pods: list[Object], settings: Settings, now: datetime
) -> list[Decision]:
    timeout = timedelta(seconds=parse_duration(settings.node_lost_timeout))
    lost: dict[str, bool | None] = {}
    decisions = []
    for pod in filter(is_leaving, pods):
        node = pod["spec"].get("nodeName")
        if node and is_stranded(pod, node_lost=True, timeout=timeout, now=now):
            if node not in lost:
                lost[node] = await node_is_lost(cluster, node)
            forced = pod["metadata"].get("deletionGracePeriodSeconds") == 0
            if not forced and is_stranded(pod, node_lost=lost[node], timeout=timeout, now=now):
                await cluster.delete(pod, grace_seconds=0)
                message = (
                    f"Deleted pod {pod['metadata']['name']} by force, since node {node} does not answer."
                )
                decisions.append(Decision("NodeLost", message, warning=True))
    return decisions
