"""Pods that are going away, and take longer about it than they should."""

from collections.abc import Collection
from datetime import datetime, timedelta

from jobscribe.api import names
from jobscribe.api.quantities import parse_duration
from jobscribe.controller.decisions import Decision
from jobscribe.controller.observe import node_is_lost
from jobscribe.controller.settings import Settings
from jobscribe.kube.cluster import Cluster, Object

RECHECK_SECONDS = 5


def is_leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def shortened_grace(pod: Object, awaited: Collection[str]) -> int | None:
    """The user's own grace period, for a pod whose logs no longer need the lengthened one.

    The tap enforces it on workers, but the pod's other containers may ignore SIGTERM as well.
    """
    metadata, spec = pod["metadata"], pod["spec"]
    own = metadata.get("annotations", {}).get(names.GRACE_ANNOTATION, "")
    if not is_leaving(pod) or metadata["uid"] in awaited or not own.isdecimal():
        return None
    # 0 would delete the pod by force.
    seconds = max(1, int(own))
    has_others = len(spec["containers"]) + len(spec.get("initContainers", [])) > 2
    return seconds if has_others and metadata.get("deletionGracePeriodSeconds", 0) > seconds else None


def is_stranded(pod: Object, *, node_lost: bool | None, timeout: timedelta, now: datetime) -> bool:
    """A StatefulSet never replaces a pod whose node cannot confirm that it has gone."""
    grace_ends = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"])
    if node_lost is None:
        # With no right to read nodes, only a pod that outstays its whole grace period shows a lost one.
        return now >= grace_ends + timeout
    grace = timedelta(seconds=pod["metadata"].get("deletionGracePeriodSeconds", 0))
    return node_lost and now >= grace_ends - grace + timeout


async def hurry(
    cluster: Cluster,
    pods: list[Object],
    *,
    awaited: Collection[str] | None,
    settings: Settings,
    now: datetime,
) -> list[Decision]:
    """`awaited` is None when the ledger cannot be asked."""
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
                continue
        if awaited is not None and (seconds := shortened_grace(pod, awaited)):
            await cluster.delete(pod, grace_seconds=seconds)
    return decisions
