"""Pods that are going away, and take longer about it than they should."""

from datetime import datetime, timedelta

from jobscribe.api import names
from jobscribe.api.members import workers_in_pod
from jobscribe.api.objects import Object
from jobscribe.api.program import PodSet
from jobscribe.api.quantities import parse_duration
from jobscribe.api.steering import RunView
from jobscribe.controller.builders.inject import added_grace_seconds
from jobscribe.controller.decisions import Decision
from jobscribe.controller.observe import node_is_lost
from jobscribe.controller.settings import Settings
from jobscribe.kube.cluster import Cluster
from jobscribe.record.model import Plan

RECHECK_SECONDS = 5
# For the kubelet to take down a pod whose containers have all ended.
_ORDERLY_END_SECONDS = 10


def is_leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def asked_to_go(pod: Object) -> datetime:
    grace = timedelta(seconds=pod["metadata"].get("deletionGracePeriodSeconds", 0))
    return datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) - grace


def all_overdue(pods: list[Object], plan: Plan, now: datetime) -> bool:
    """Every pod that is left has had its grace period and flushTimeout, so the job ends without them."""
    allowed = timedelta(seconds=plan.grace_seconds + added_grace_seconds(plan.flush_seconds))
    return bool(pods) and all(is_leaving(pod) and now >= asked_to_go(pod) + allowed for pod in pods)


def outstays_own_grace(pod: Object, view: RunView, now: datetime) -> bool:
    """No logs are awaited and the user's grace period is over, yet something that the user added holds it."""
    metadata, spec = pod["metadata"], pod["spec"]
    plan = view.info.plan
    own = spec["terminationGracePeriodSeconds"] - added_grace_seconds(plan.flush_seconds)
    # With mpi: one worker container, and the init container that prepares it.
    ours = (2 if plan.mpi else len(workers_in_pod(plan, metadata["name"]))) + 1
    has_others = len(spec["containers"]) + len(spec["initContainers"]) > ours
    # A hook that ends the program makes the kubelet stop a container as it exits. If that call fails, the
    # kubelet does not signal the sidecar until the whole, lengthened grace period has passed.
    has_hook = any(container.get("lifecycle", {}).get("preStop") for container in spec["containers"])
    return (
        (has_others or has_hook)
        and metadata["uid"] not in view.awaited_pods
        and metadata.get("deletionGracePeriodSeconds", 0) > max(1, own)
        and now >= asked_to_go(pod) + timedelta(seconds=own + _ORDERLY_END_SECONDS)
    )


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
    return node_lost and now >= asked_to_go(pod) + timeout


async def remove_stranded(
    cluster: Cluster, pods: list[Object], settings: Settings, now: datetime, view: RunView | None = None
) -> list[Decision]:
    timeout = timedelta(seconds=parse_duration(settings.node_lost_timeout))
    lost: dict[str, bool | None] = {}
    decisions = []
    for pod in filter(is_leaving, pods):
        node = pod["spec"].get("nodeName")
        if view and outstays_own_grace(pod, view, now):
            await cluster.delete(pod, grace_seconds=0)
            decisions.append(_about_outstaying(pod))
        elif node and is_stranded(pod, node_lost=True, timeout=timeout, now=now):
            if node not in lost:
                lost[node] = await node_is_lost(cluster, node)
            forced = pod["metadata"].get("deletionGracePeriodSeconds") == 0
            stranded = not forced and is_stranded(pod, node_lost=lost[node], timeout=timeout, now=now)
            if stranded:
                await cluster.delete(pod, grace_seconds=0)
            decisions.append(_about_force(pod, view, stranded=stranded, node_lost=lost[node]))
    return decisions


def _about_outstaying(pod: Object) -> Decision:
    name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
    return Decision(
        "GraceExceeded",
        f"Deleted pod {name} by force: its own grace period is over, and no logs are awaited from it.",
        warning=True,
        topic=f"force {uid}",
        checks={"logs_awaited": False, "own_grace_period_passed": True},
        pod=name,
        pod_uid=uid,
    )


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
