"""Pods that are going away, and take longer about it than they should."""

from datetime import datetime, timedelta

from jobscribe.api import names
from jobscribe.api.members import workers_in_pod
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
    cluster: Cluster, pods: list[Object], settings: Settings, now: datetime, view: RunView | None = None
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
            stranded = not forced and is_stranded(pod, node_lost=lost[node], timeout=timeout, now=now)
            if stranded:
                await cluster.delete(pod, grace_seconds=0)
            decisions.append(_about_force(pod, view, stranded=stranded, node_lost=lost[node]))
    return decisions


def _about_force(pod: Object, view: RunView | None, *, stranded: bool, node_lost: bool | None) -> Decision:
    name, uid, node = pod["metadata"]["name"], pod["metadata"]["uid"], pod["spec"]["nodeName"]
    return Decision(
        "NodeLost" if stranded else "NotForced",
        f"Deleted pod {name} by force, since node {node} does not answer."
        if stranded
        else f"Left pod {name} to end by itself.",
        warning=stranded,
        acted=stranded,
        announce=stranded,
        topic=f"force {uid}",
        checks={"node_lost_timeout_passed": True, "node_lost": node_lost},
        pod=name,
        pod_uid=uid,
        worker=next(iter(workers_in_pod(view.info.plan, name)), None) if view else None,
        attempt=view.awaited_attempts.get(uid) if view else None,
    )
