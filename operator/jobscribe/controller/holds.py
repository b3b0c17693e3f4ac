"""Why a job has fewer running pods than it asks for. The first rule that fits gives the Held condition."""

from jobscribe.api import names
from jobscribe.controller.observe import Seen
from jobscribe.controller.submission import Submission
from jobscribe.diagnosis.finding import Finding
from jobscribe.diagnosis.pods import why_waiting


def suspension(submission: Submission) -> Finding | None:
    if not submission.job.spec.suspend:
        return None
    return Finding("Suspended", "spec.suspend is true. Set it to false to start the pods.")


def name_clash(submission: Submission, seen: Seen) -> Finding | None:
    for found in seen.foreign:
        what = f"{found['kind']} {found['metadata']['name']}"
        owners = found["metadata"].get("ownerReferences", [])
        if any((owner["kind"], owner["name"]) == (names.KIND, submission.name) for owner in owners):
            return Finding("PreviousRunEnding", f"{what}, of an earlier job of this name, is being deleted.")
        return Finding(
            "NameTaken",
            f"{what} exists, and does not belong to this job. Delete it, or give the job another name.",
        )
    return None


def pod_trouble(seen: Seen) -> Finding | None:
    if seen.lacking_pods and seen.earlier_pods:
        name = seen.earlier_pods[0]["metadata"]["name"]
        return Finding("PreviousRunEnding", f"Pod {name}, of an earlier job of this name, has yet to end.")
    if seen.pod_refusal:
        return Finding("PodsRefused", f"The cluster refuses the job's pods: {seen.pod_refusal}")
    staying = (pod for pod in seen.pods if "deletionTimestamp" not in pod["metadata"])
    return next(filter(None, map(why_waiting, staying)), None)
