"""Why a job has fewer running pods than it asks for. The first rule that fits gives the Held condition.

The rules are in diagnosis/. This gathers what they need, and no more: most passes need nothing.
"""

from dataclasses import replace

from jobscribe.api import names
from jobscribe.api.objects import Object
from jobscribe.api.steering import RunView
from jobscribe.controller.leaving import is_leaving
from jobscribe.controller.lookout import Lookout
from jobscribe.controller.observe import Seen
from jobscribe.controller.refusals import latest_word
from jobscribe.controller.submission import Submission
from jobscribe.diagnosis import scheduling, starting
from jobscribe.diagnosis.admission import why_refused
from jobscribe.diagnosis.finding import Finding
from jobscribe.diagnosis.pods import unscheduled
from jobscribe.kube.cluster import Cluster


def suspension(submission: Submission) -> Finding | None:
    if not submission.job.spec.suspend:
        return None
    patch = """'{"spec":{"suspend":false}}'"""
    fix = f"To start its pods: kubectl patch djob {submission.name} --type merge -p {patch}"
    return Finding("Suspended", "The job is suspended, since spec.suspend is true.", fix)


def name_clash(submission: Submission, seen: Seen) -> Finding | None:
    for found in seen.foreign:
        what = f"{found['kind']} {found['metadata']['name']}"
        owners = found["metadata"].get("ownerReferences", [])
        if any((owner["kind"], owner["name"]) == (names.KIND, submission.name) for owner in owners):
            return Finding("PreviousRunEnding", f"{what}, of an earlier job of this name, is being deleted.")
        return Finding(
            "NameTaken",
            f"{what} exists, and does not belong to this job.",
            "Delete it, or give the job another name.",
        )
    return None


async def pod_trouble(
    cluster: Cluster, lookout: Lookout, submission: Submission, seen: Seen, view: RunView | None
) -> Finding | None:
    if seen.lacking_pods and seen.earlier_pods:
        name = seen.earlier_pods[0]["metadata"]["name"]
        return Finding("PreviousRunEnding", f"Pod {name}, of an earlier job of this name, has yet to end.")
    if not lookout.has_caught_up and (stored := submission.stored_hold) and stored.evidence:
        # An operator that has just started knows less than its predecessor did.
        return stored
    notebook, nodes = lookout.notebook(submission.body), lookout.nodes or {}
    cases = [
        starting.Placed(pod, notebook.warnings.get(pod["metadata"]["uid"], {}), nodes.get(node))
        for pod in seen.pods
        if (node := pod["spec"].get("nodeName"))
    ]
    # A pod whose workers have finished holds nothing up, wherever it is.
    needed = (
        case
        for case in cases
        if not view or view.counts.waiting or case.pod["metadata"]["uid"] in view.awaited_pods
    )
    if lost := next(filter(None, map(starting.node_lost, needed)), None):
        return lost
    if seen.pod_refusal:
        return why_refused(seen.pod_refusal)
    staying = [case for case in cases if not is_leaving(case.pod)]
    staying += map(starting.Placed, notebook.rejected.values())
    if stuck := next(filter(None, map(starting.why_not_started, staying)), None):
        return stuck
    pod = next((pod for pod in seen.pods if unscheduled(pod) and not is_leaving(pod)), None)
    return await _why_unplaced(cluster, lookout, submission, pod) if pod else None


def steady(finding: Finding | None, stored: Finding | None) -> Finding | None:
    """Kubernetes words the same trouble anew at each try, and that must not cause a write."""
    if not finding or not stored or len(finding.evidence) > len(stored.evidence):
        return finding
    return stored if (finding.cause, finding.text) == (stored.cause, stored.text) else finding


async def _why_unplaced(cluster: Cluster, lookout: Lookout, submission: Submission, pod: Object) -> Finding:
    case = scheduling.Unplaced(pod, unscheduled(pod), list(lookout.nodes.values()) if lookout.nodes else None)
    if scheduling.is_about_claims(case.said):
        case = replace(case, unbound=await _unbound_claims(cluster, pod))
    finding = scheduling.why_unplaced(case)
    if finding.cause != scheduling.TOO_LITTLE_FREE or case.nodes is None:
        return finding
    # Counting takes a list of every pod, and other people's pods come and go all day. So the numbers stand
    # until the scheduler says something else.
    stored = submission.stored_hold
    if stored and scheduling.has_numbers(stored) and stored.evidence[:1] == finding.evidence[:1]:
        return stored
    return scheduling.why_unplaced(replace(case, used=await lookout.used()))


async def _unbound_claims(cluster: Cluster, pod: Object) -> dict[str, str]:
    metadata, unbound = pod["metadata"], {}
    for volume in pod["spec"].get("volumes", []):
        name = volume.get("persistentVolumeClaim", {}).get("claimName")
        if "ephemeral" in volume:
            name = f"{metadata['name']}-{volume['name']}"
        claim = await cluster.get("PersistentVolumeClaim", metadata["namespace"], name) if name else None
        if claim and claim["status"].get("phase") != "Bound":
            unbound[name] = await latest_word(cluster, claim)
    return unbound
