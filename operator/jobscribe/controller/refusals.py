"""A pod that admission refuses never exists, so only its StatefulSet's Events tell of it."""

from jobscribe.kube.cluster import Cluster, Object


async def latest_pod_refusal(cluster: Cluster, stateful_set: Object) -> str:
    metadata = stateful_set["metadata"]
    fields = f"involvedObject.uid={metadata['uid']},reason=FailedCreate"
    events = await cluster.list_all("Event", metadata["namespace"], fields=fields)
    latest = max(events, key=lambda event: event.get("lastTimestamp") or "", default={})
    return str(latest.get("message", "")).rpartition("failed error: ")[2]
