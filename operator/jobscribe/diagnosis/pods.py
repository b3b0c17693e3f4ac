"""What a pod's status says about why it waits, or why it is going."""

from collections.abc import Iterator
from typing import Any

from jobscribe.diagnosis.finding import Finding

Object = dict[str, Any]

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CONFIG_FAILURES = ("CreateContainerConfigError", "CreateContainerError")


def condition(body: Object, kind: str) -> Object:
    conditions = (body.get("status") or {}).get("conditions") or []
    return next((found for found in conditions if found["type"] == kind), {})


def container_statuses(pod: Object) -> Iterator[Object]:
    for kind in ("initContainerStatuses", "containerStatuses"):
        yield from pod.get("status", {}).get(kind, [])


def disruption(pod: Object) -> str:
    """Who is taking the pod away, where that was not a plain deletion."""
    target = condition(pod, "DisruptionTarget")
    return str(
        pod.get("status", {}).get("reason") or (target.get("status") == "True" and target.get("reason")) or ""
    )


def why_waiting(pod: Object) -> Finding | None:
    name = pod["metadata"]["name"]
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return Finding(
            "Unschedulable", f"Pod {name} has no node: {scheduled.get('message', scheduled.get('reason'))}"
        )
    for status in container_statuses(pod):
        waiting = status.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _PULL_FAILURES:
            return Finding(
                "ImagePullFailed",
                f"Pod {name} cannot pull {status['image']} for container {status['name']}. "
                "Check the image's name, and imagePullSecrets.",
            )
        if waiting.get("reason") in _CONFIG_FAILURES:
            cause = waiting.get("message", waiting["reason"])
            return Finding(
                "ContainerNotCreated", f"Pod {name} cannot make container {status['name']}: {cause}"
            )
    return None
