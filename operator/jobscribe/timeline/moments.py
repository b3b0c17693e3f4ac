"""Picks from a journal the moments at which phases change, as seconds since the job was made."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from jobscribe.record.journal import Entry, Kind
from jobscribe.record.model import RunInfo

_LONGEST_NOTE = 60
# A sidecar may fail its first startup probe, and nothing is wrong.
_FAILED_PROBE = "Unhealthy"
_POD_KINDS = (Kind.SUBMITTED, Kind.SCHEDULED)


@dataclass(slots=True)
class Pod:
    uid: str
    submitted: float | None = None
    scheduled: float | None = None
    # In a large job, Kubernetes may drop all the Events of a pod.
    has_events: bool = False
    unschedulable: bool = False
    # When its node first complained of it.
    warned: float = math.inf


class HoldTime(NamedTuple):
    start: float
    # Infinite while it lasts.
    end: float
    reason: str
    cause: str


class Moments:
    def __init__(self, info: RunInfo, entries: Iterable[Entry]) -> None:
        self._origin = info.created
        self.has_journal = False
        self.latest = 0.0
        self.pods: dict[str, Pod] = {}
        self.seals: dict[tuple[int, int], float] = {}
        self.holds: list[HoldTime] = []
        # The reasons of the journal's gaps.
        self.gaps: set[str] = set()
        self._pods_of: defaultdict[int, dict[str, Pod]] = defaultdict(dict)
        for entry in entries:
            self._take(entry)

    def seconds(self, time: datetime) -> float:
        return time.timestamp() - self._origin.timestamp()

    def pods_of(self, worker: int) -> list[Pod]:
        """Oldest first."""
        return sorted(self._pods_of[worker].values(), key=lambda pod: pod.submitted or pod.scheduled or 0)

    def _take(self, entry: Entry) -> None:
        self.has_journal, time = True, self.seconds(entry.time)
        if entry.kind in _POD_KINDS and entry.pod_uid and entry.worker is not None:
            pod = self._pods_of[entry.worker][entry.pod_uid] = self._pod(entry.pod_uid)
            if entry.kind == Kind.SUBMITTED:
                pod.submitted = time
            else:
                pod.scheduled = time
        elif entry.kind == Kind.EVENT and entry.pod_uid:
            pod = self._pod(entry.pod_uid)
            pod.has_events = True
            if entry.reason == "FailedScheduling":
                pod.unschedulable = True
            elif entry.details.get("type") == "Warning" and entry.reason != _FAILED_PROBE:
                pod.warned = min(pod.warned, time)
        elif entry.kind == Kind.SEALED and entry.worker is not None and entry.attempt is not None:
            self.seals[entry.worker, entry.attempt] = time
        elif entry.kind in (Kind.HELD, Kind.RELEASED):
            self._change_hold(entry, time)
        elif entry.kind == Kind.GAP:
            self.gaps.add(entry.reason)
        # These are by the archive's own clock.
        if entry.kind in (Kind.COUNTS, Kind.SEALED, Kind.HELD, Kind.RELEASED):
            self.latest = max(self.latest, time)

    def _pod(self, uid: str) -> Pod:
        return self.pods.setdefault(uid, Pod(uid))

    def _change_hold(self, entry: Entry, time: float) -> None:
        cause = str(entry.details.get("cause") or entry.reason)[:_LONGEST_NOTE]
        if self.holds:
            last = self.holds[-1]
            time = max(time, last.start if last.end == math.inf else last.end)
            if last.end == math.inf:
                if entry.kind == Kind.HELD and (last.reason, last.cause) == (entry.reason, cause):
                    return
                self.holds[-1] = last._replace(end=time)
        if entry.kind == Kind.HELD:
            self.holds.append(HoldTime(time, math.inf, entry.reason, cause))
