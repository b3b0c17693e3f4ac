"""Why a claim, or its archive pod, cannot take a job's logs."""

from typing import Any

from jobscribe.api import names
from jobscribe.diagnosis.finding import Finding
from jobscribe.diagnosis.pods import container_statuses, why_waiting

Object = dict[str, Any]


def unusable(name: str, claim: Object | None) -> Finding | None:
    if not claim:
        return Finding(
            "ClaimMissing",
            f"PersistentVolumeClaim {name} does not exist. Create it with the label "
            f"{names.ARCHIVE_OPT_IN_LABEL}=true, or apply the job without spec.logging.claimName.",
        )
    metadata = claim["metadata"]
    if "deletionTimestamp" in metadata:
        return Finding(
            "ClaimBeingDeleted", f"PersistentVolumeClaim {name} is being deleted, and its logs with it."
        )
    if metadata.get("labels", {}).get(names.ARCHIVE_OPT_IN_LABEL) != "true":
        return Finding(
            "ClaimNotOptedIn",
            f"PersistentVolumeClaim {name} has not opted in. To let jobscribe write to it: "
            f"kubectl -n {metadata['namespace']} label pvc {name} {names.ARCHIVE_OPT_IN_LABEL}=true",
        )
    return None


def name_taken(found: Object) -> Finding:
    return Finding(
        "ArchiveNotReady",
        f"The archive needs the name of {found['kind']} {found['metadata']['name']}, which does not "
        "belong to this claim. Delete that, unless it is already going.",
    )


def archive_not_ready(claim: Object, pod: Object | None, refusal: str) -> Finding:
    name = claim["metadata"]["name"]
    pod_name = names.archive_pod_name(name)
    if refusal:
        detail = f"Its pod was refused: {refusal}"
    elif pod and (waiting := why_waiting(pod)):
        detail = waiting.message
        if waiting.reason == "Unschedulable" and claim.get("status", {}).get("phase") != "Bound":
            detail += f" The claim is not bound; `kubectl describe pvc {name}` says why."
    elif pod and any(
        status.get("restartCount") and not status.get("started") for status in container_statuses(pod)
    ):
        detail = f"Its process has ended; `kubectl logs --previous {pod_name}` says why."
    else:
        detail = f"Pod {pod_name} has yet to answer."
    return Finding("ArchiveNotReady", f"The archive for claim {name} is not ready. {detail}")
