"""The rules that turn one worker's moments into phases. docs/timeline.md gives them in words.

A lane is drawn with a pen that only moves forward. So moments that several clocks, or Kubernetes' whole
seconds, have put out of order can shorten a phase, but never make two overlap.
"""

import bisect
import math
from collections import deque
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from jobscribe.record.layout import MASTER
from jobscribe.record.model import NODE_LOST, Outcome, RunInfo
from jobscribe.timeline.clocks import Timed
from jobscribe.timeline.model import Phase, Span
from jobscribe.timeline.moments import HoldTime, Moments, Pod

# A job's creation time has whole seconds, and the operator takes a moment to open its run.
_USUAL_OPENING = 2.0
_BACKOFF = "BackoffLimitExceeded"
_HOLDS_ON_A_NODE = ("ImagePullFailed", "ContainerNotCreated", "InitContainerFailed", "PodRejected", NODE_LOST)


class _Stage(Enum):
    NO_POD = auto()
    UNPLACED = auto()
    PLACED = auto()
    # Between two attempts in one pod, or in a way that the record does not show.
    OTHER = auto()


class _Wait(NamedTuple):
    """A stretch of waiting, which begins where the one before it ended."""

    phase: Phase
    until: float
    stage: _Stage
    pod: Pod | None = None
    note: str = ""


class Phaser:
    """`end` is the present, or for a run that is over its last moment."""

    def __init__(self, info: RunInfo, moments: Moments, attempts: Sequence[Timed], end: float) -> None:
        self._info, self._moments, self._end = info, moments, end
        self._verdict = min(moments.seconds(info.verdict.time), end) if info.verdict else end
        self._hold_ends = [hold.end for hold in moments.holds]
        # Under restartScope Job, when each round was first known to need another.
        self.broken: dict[int, float] = {}
        for each in attempts if info.plan.restart_together else ():
            if each.end is not None and each.record.outcome is not Outcome.SUCCEEDED:
                number = each.record.attempt
                self.broken[number] = min(each.end, self.broken.get(number, math.inf))

    def spans(self, worker: int, attempts: Sequence[Timed]) -> list[Span]:
        pen = _Pen()
        pods = deque(self._pods_of(worker))
        before: Timed | None = None
        for place, attempt in enumerate(attempts):
            self._wait(pen, before, attempt, pods)
            limit = attempts[place + 1].start if place + 1 < len(attempts) else self._end
            self._run(pen, attempt, limit)
            before = attempt
        if before is None or self._awaits_another(before):
            self._wait(pen, before, None, pods)
        return pen.spans

    def _pods_of(self, worker: int) -> list[Pod]:
        # mpirun has no pod of its own.
        shares = worker == MASTER and not self._info.plan.master
        return self._moments.pods_of(worker) or (self._moments.pods_of(0) if shares else [])

    def _awaits_another(self, last: Timed) -> bool:
        record, info = last.record, self._info
        if last.end is None:
            return False
        if not info.plan.restart_together:
            return record.outcome is not Outcome.SUCCEEDED
        # The verdict on the last round comes only when its pods have gone, but no retry was ever due.
        was_final = info.verdict and info.verdict.reason == _BACKOFF and record.attempt == info.round.number
        return record.attempt in self.broken and not was_final

    def _run(self, pen: "_Pen", attempt: Timed, limit: float) -> None:
        record, number = attempt.record, attempt.record.attempt
        end = limit if attempt.end is None else min(attempt.end, limit)
        if record.disrupted and record.disruption == NODE_LOST and not record.sealed:
            pen.draw(Phase.RUNNING, min(self._moments.seconds(record.disrupted), end), number)
            pen.draw(Phase.UNKNOWN, end, number, "its node did not answer")
        else:
            pen.draw(Phase.RUNNING, end, number)
        if attempt.sealed is not None:
            pen.draw(Phase.FLUSHING, min(attempt.sealed, limit), number)

    def _wait(self, pen: "_Pen", before: Timed | None, attempt: Timed | None, pods: deque[Pod]) -> None:
        until = attempt.start if attempt else self._verdict
        number = attempt.record.attempt if attempt else before.record.attempt + 1 if before else 0
        if before and before.record.outcome is Outcome.SUCCEEDED:
            # It had nothing to wait for until another worker broke the round.
            pen.skip(min(self.broken.get(before.record.attempt, 0), until))
        for wait in self._waits(before, attempt, pods):
            wait = wait._replace(until=min(wait.until, until))
            for hold in self._holds_during(pen.at, wait.until):
                if wait.phase is not Phase.HELD and _holds_back(hold, wait, self._verdict):
                    pen.draw(wait.phase, hold.start, number, wait.note)
                    pen.draw(Phase.HELD, min(hold.end, wait.until), number, hold.cause)
            pen.draw(wait.phase, wait.until, number, wait.note)

    def _waits(self, before: Timed | None, attempt: Timed | None, pods: deque[Pod]) -> Iterator[_Wait]:
        idle = Phase.RETRYING if before else Phase.SCHEDULING
        if not self._info.namespace:
            yield _Wait(Phase.RETRYING if before else Phase.STARTING, math.inf, _Stage.OTHER)
            return
        if not before and (opened := self._moments.seconds(self._info.opened)) > _USUAL_OPENING:
            yield _Wait(Phase.HELD, opened, _Stage.NO_POD, note="waiting for the operator or the archive pod")
        if before and attempt and before.record.pod_uid == attempt.record.pod_uid:
            yield _Wait(Phase.RETRYING, math.inf, _Stage.OTHER)
            return
        coming = _take_pods(pods, attempt)
        if not coming and (attempt or not self._moments.has_journal):
            yield _Wait(Phase.UNKNOWN, math.inf, _Stage.OTHER, note="the journal does not tell of its pod")
            return
        births = [*(pod.submitted or pod.scheduled or 0 for pod in coming), math.inf]
        stage = _Stage.NO_POD if coming or not before else _Stage.OTHER
        yield _Wait(idle, births[0], stage, note="" if before else "its pod is not made yet")
        for pod, replaced in zip(coming, births[1:], strict=True):
            if pod.scheduled is None and attempt and pod is coming[-1]:
                yield _Wait(Phase.UNKNOWN, replaced, _Stage.OTHER, note="scheduling, pulling or starting")
                continue
            placed = replaced if pod.scheduled is None else min(pod.scheduled, replaced)
            yield _Wait(Phase.SCHEDULING, placed, _Stage.UNPLACED, pod)
            yield _Wait(Phase.STARTING, replaced, _Stage.PLACED, pod)

    def _holds_during(self, start: float, end: float) -> Iterator[HoldTime]:
        holds = self._moments.holds
        for place in range(bisect.bisect_right(self._hold_ends, start), len(holds)):
            if holds[place].start >= end:
                return
            yield holds[place]


def _take_pods(pods: deque[Pod], attempt: Timed | None) -> list[Pod]:
    """Those that came and went before the attempt's own, and that one. With no attempt, all that are left."""
    if attempt and not any(pod.uid == attempt.record.pod_uid for pod in pods):
        while pods and (pods[0].submitted or 0) <= attempt.start:
            pods.popleft()
        return []
    taken = []
    while pods:
        taken.append(pods.popleft())
        if attempt and taken[-1].uid == attempt.record.pod_uid:
            break
    return taken


def _holds_back(hold: HoldTime, wait: _Wait, end: float) -> bool:
    """A hold is the whole job's, but may be about one pod. Others that go on meanwhile are not held."""
    pod, outlasts = wait.pod, wait.until >= min(hold.end, end) - 1
    if hold.reason == "Unschedulable":
        return pod is not None and wait.stage is _Stage.UNPLACED and (pod.unschedulable or outlasts)
    if hold.reason in _HOLDS_ON_A_NODE:
        if pod and wait.stage is _Stage.PLACED:
            return pod.warned <= wait.until if pod.has_events else outlasts
        # A pod on a lost node keeps its name, so that no replacement can be made.
        return hold.reason == NODE_LOST and wait.stage is _Stage.NO_POD and wait.phase is Phase.RETRYING
    if hold.reason in ("PodsRefused", "PreviousRunEnding", "NameTaken"):
        return wait.stage is _Stage.NO_POD
    return True


class _Pen:
    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.at = 0.0

    def skip(self, until: float) -> None:
        self.at = max(self.at, round(until, 3))

    def draw(self, phase: Phase, until: float, attempt: int, note: str = "") -> None:
        start = self.at
        self.skip(until)
        if self.at == start:
            return
        last = self.spans[-1] if self.spans else None
        if last and (last.phase, last.end, last.attempt, last.note) == (phase, start, attempt, note):
            start = self.spans.pop().start
        self.spans.append(Span(phase, start, self.at, attempt, note))
