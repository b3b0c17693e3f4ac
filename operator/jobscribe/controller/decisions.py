"""Every choice that the operator makes about a job or a claim is told here: in its log, and as an Event."""

import logging
import uuid
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from jobscribe.controller.builders.common import owner_reference
from jobscribe.controller.conditions import timestamp
from jobscribe.kube.cluster import ApiError, Cluster, Object
from jobscribe.record.model import now

_REMEMBERED_OBJECTS = 10_000
_MAX_EVENT_MESSAGE = 1024

log = logging.getLogger(__name__)


class Decision(NamedTuple):
    reason: str
    message: str
    warning: bool = False


class Decisions:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._latest: OrderedDict[str, Decision] = OrderedDict()

    async def publish(self, subject: Object, decisions: Iterable[Decision]) -> None:
        metadata = subject["metadata"]
        for decision in decisions:
            if self._is_repeat(metadata["uid"], decision):
                continue
            fields = {"kind": subject["kind"], "namespace": metadata["namespace"], "name": metadata["name"]}
            log.log(
                logging.WARNING if decision.warning else logging.INFO,
                "%s %s/%s: %s: %s",
                *fields.values(),
                decision.reason,
                decision.message,
                extra={"fields": fields | {"reason": decision.reason}},
            )
            try:
                await self._cluster.create(_event(subject, decision))
            except (ApiError, OSError) as error:
                # As in a namespace that is being deleted. The status has the same news.
                log.debug("No Event for %s: %s", metadata["name"], error)

    def _is_repeat(self, uid: str, decision: Decision) -> bool:
        repeat = self._latest.pop(uid, None) == decision
        self._latest[uid] = decision
        if len(self._latest) > _REMEMBERED_OBJECTS:
            self._latest.popitem(last=False)
        return repeat


def _event(subject: Object, decision: Decision) -> Object:
    metadata, time = subject["metadata"], timestamp(now())
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{metadata['name'][:200]}.{uuid.uuid4().hex[:16]}",
            "namespace": metadata["namespace"],
        },
        "involvedObject": owner_reference(subject) | {"namespace": metadata["namespace"]},
        "type": "Warning" if decision.warning else "Normal",
        "reason": decision.reason,
        "message": decision.message[:_MAX_EVENT_MESSAGE],
        "source": {"component": "jobscribe"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
