"""The ledger: the record of a run's attempts, which it numbers, starts, seals, abandons and annotates.

The ledger decides nothing: a policy (policy.py) says who may start and what each ending means. Neither does
I/O or reads a clock. The archive stores `info` and `take_changes()` before it answers a request.
"""

import bisect
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from jobscribe.common.ending import Ending, EndingKind
from jobscribe.ledger import container_ends
from jobscribe.ledger.pods import PodTable
from jobscribe.ledger.updates import ContainerEnd, Kill, RunUpdate
from jobscribe.record import reasons
from jobscribe.record.layout import MASTER
from jobscribe.record.model import (
    MAX_WORKERS,
    Attempt,
    Group,
    Hang,
    Outcome,
    RecordingPlan,
    Result,
    RunInfo,
    from_ns,
)
from jobscribe.record.workers import workers_in_pod
from jobscribe.record.writer import Position
from jobscribe.wire.handshake import Request

# For each worker. backoffLimit does not count interruptions, so nothing else would bound the ledger.
MAX_ATTEMPTS = 10_000
# For pods with no running attempt. The operator reports a pod that still exists again at each reconcile.
MAX_DISRUPTIONS = 10_000
# The kubelet's times have whole seconds, and it sees a kill a moment after the sidecar does.
_KILL_TOLERANCE = timedelta(seconds=2)
# A program that ends this soon after breaking its silence only answered the signal that stopped it.
_LAST_WORDS = timedelta(seconds=5)
# These reasons say that a pod was stopped but not why, so a disruption's reason replaces them.
_VAGUE_REASONS = (reasons.POD_DELETED, reasons.POD_LOST, reasons.ROUND_ENDED, reasons.STOPPED_BY_MPIRUN)

_Test = Callable[[Attempt, RunInfo], bool]


class Ledger:
    def __init__(self, info: RunInfo, attempts: Iterable[Attempt] = ()) -> None:
        self.info = info
        # Each worker's attempts, in the order that they started. Only the ledger changes this.
        self.history: dict[int, list[Attempt]] = {
            worker: [] for worker in info.plan.members[: MAX_WORKERS + 1]
        }
        # Empty unless the run is captured.
        self.pods = PodTable()
        # By pod UID: the ID of the pod's image, and Kubernetes' reason for disrupting the pod.
        self.image_ids: dict[str, str] = {}
        self.disruptions: dict[str, str] = {}
        self.gone_pods: set[str] = set()
        self._changes: dict[tuple[int, int], Attempt] = {}
        self._running: dict[tuple[int, int], Attempt] = {}
        self._next_numbers: dict[int, int] = {}
        # What `latest_matching` has been asked for, in the round with this number.
        self._matching: dict[_Test, dict[int, Attempt]] = {}
        self._matching_round = 0
        # The hang that was cleared last, and when.
        self._past_hang: tuple[Hang, datetime] | None = None
        for attempt in attempts:
            self.add(attempt)
        self._changes.clear()

    def attempts(self) -> Iterator[Attempt]:
        return (attempt for attempts in self.history.values() for attempt in attempts)

    def attempt(self, worker: int, number: int) -> Attempt:
        return next(attempt for attempt in reversed(self.history[worker]) if attempt.attempt == number)

    def latest(self, worker: int) -> Attempt | None:
        return attempts[-1] if (attempts := self.history.get(worker)) else None

    def latest_attempts(self) -> list[Attempt]:
        return [attempts[-1] for attempts in self.history.values() if attempts]

    def latest_matching(self, test: _Test) -> Mapping[int, Attempt]:
        """By worker, the latest attempts that pass the test. It is kept up to date, so asking again is free.

        The result is rebuilt only for a new round, so `test` must not use other info that can change.
        """
        if self._matching_round != self.info.round.number:
            self._matching, self._matching_round = {}, self.info.round.number
        if test not in self._matching:
            self._matching[test] = {
                each.worker: each for each in self.latest_attempts() if test(each, self.info)
            }
        return self._matching[test]

    def running(self) -> list[Attempt]:
        """Returns the attempts that are neither sealed nor abandoned. A captured worker can have several."""
        return [self._running[key] for key in sorted(self._running)]

    @property
    def running_keys(self) -> KeysView[tuple[int, int]]:
        return self._running.keys()

    def unstarted(self) -> list[int]:
        """Returns the workers that need to start, and have not since the run was created or last resumed."""
        resumed = self.info.resumed

        def has_started(latest: Attempt | None) -> bool:
            if not latest or not resumed:
                return latest is not None
            return latest.started >= resumed or latest.outcome in (None, Outcome.SUCCEEDED)

        return [worker for worker in self.info.plan.needed if not has_started(self.latest(worker))]

    def interrupted_pods(self) -> dict[str, datetime]:
        """By pod UID, when the last of the pod's workers that are still interrupted ended."""
        interruptions = sorted(
            (each.by_archive_clock(each.ended), each.pod_uid)
            for each in self.latest_attempts()
            if each.outcome is Outcome.INTERRUPTED and each.ended
        )
        return {pod_uid: ended for ended, pod_uid in interruptions}

    def attempts_in_pod(self, worker: int, pod_uid: str) -> list[Attempt]:
        return [attempt for attempt in self.history.get(worker, []) if attempt.pod_uid == pod_uid]

    def find(self, request: Request) -> Attempt | None:
        """Returns the attempt that an earlier request for the same start of the tap was given."""
        attempts = self.attempts_in_pod(request.worker, request.pod_uid)
        return next((attempt for attempt in attempts if attempt.start_id == request.start_id), None)

    def next_number(self, worker: int) -> int:
        return self._next_numbers.get(worker, 0)

    def workers_in(self, pod: str, pod_uid: str) -> Sequence[int]:
        """Returns a pod's workers. With mpi, they are the ranks that ran there, once any has."""
        if captured := self.pods.by_uid.get(pod_uid):
            return sorted(set(captured.workers.values()))
        planned = workers_in_pod(self.info.plan, pod)
        if not self.info.plan.mpi or not planned:
            return planned
        placed = sorted({attempt.worker for attempt in self.attempts() if attempt.pod_uid == pod_uid})
        return placed or ([MASTER, *planned] if planned[0] == 0 else planned)

    def container_of(self, worker: int, pod_uid: str) -> str:
        if captured := self.pods.by_uid.get(pod_uid):
            return next((name for name, each in captured.workers.items() if each == worker), "")
        return self.info.program_of(worker).container

    def may_still_ship(self, now: datetime) -> bool:
        """Whether an unsealed attempt is within its flushTimeout: a pod deleted by force may still run."""
        flush = timedelta(seconds=self.info.plan.flush_seconds)
        return any(not each.sealed and now < (each.ended or now) + flush for each in self.attempts())

    def take_changes(self) -> list[Attempt]:
        """Returns the attempts that have changed since the last call."""
        changes, self._changes = self._changes, {}
        return list(changes.values())

    def add_worker(self, worker: int) -> None:
        """Extends the plan to include the worker and all IDs below it, so that readers find their logs."""
        if worker in self.history:
            return
        if not MASTER <= worker < MAX_WORKERS:
            raise ValueError(f"{worker} is not a worker's ID")
        plan = _including(self.info.plan, worker)
        if worker == self.info.plan.workers.stop:
            self.update_info(plan=plan)
            self.history[worker] = []
        else:
            self._set_plan(plan)

    def set_layout(self, wanted: RecordingPlan) -> None:
        """Takes a captured run's layout from its owner, but keeps each worker that has had a pod."""
        layout = {
            "master": wanted.master,
            "groups": _within_limit(wanted),
            "first_worker": wanted.first_worker,
        }
        plan = self.info.plan.model_copy(update=layout | {"extra_ranks": 0})
        used = sorted(self.pods.holders)
        for worker in [*used[:2], *used[-1:]]:
            plan = _including(plan, worker)
        self._set_plan(plan)

    def _set_plan(self, plan: RecordingPlan) -> None:
        self.update_info(plan=plan)
        self.history = {each: self.history.get(each) or [] for each in plan.members}

    def add(self, attempt: Attempt) -> Attempt:
        """Records an attempt, in place of any other that has its number."""
        worker = attempt.worker
        self.add_worker(worker)
        if attempt.attempt < self.next_number(worker):
            self.history[worker] = [each for each in self.history[worker] if each.key != attempt.key]
        self._next_numbers[worker] = max(self.next_number(worker), attempt.attempt + 1)
        bisect.insort(self.history[worker], attempt, key=lambda each: each.run_order)
        self._note_change(attempt)
        return attempt

    def _note_change(self, attempt: Attempt) -> None:
        # Nothing reads pydantic's set of the given fields, which is two thirds of an attempt's size.
        attempt.model_fields_set.clear()
        self._changes[attempt.key] = attempt
        if attempt.outcome is None:
            self._running[attempt.key] = attempt
        else:
            self._running.pop(attempt.key, None)
        latest = self.history[attempt.worker][-1]
        for test, matching in self._matching.items():
            if test(latest, self.info):
                matching[latest.worker] = latest
            else:
                matching.pop(latest.worker, None)

    def start(self, request: Request, now: datetime, *, number: int | None = None) -> Attempt:
        """Records a new attempt. A `number` may skip ahead of the worker's next number."""
        self.add_worker(request.worker)
        self.note_hang(None, now)
        attempt = Attempt(
            worker=request.worker,
            attempt=self.next_number(request.worker) if number is None else number,
            pod=request.pod,
            pod_uid=request.pod_uid,
            node=request.node,
            start_id=request.start_id,
            started=now,
            clock_offset_seconds=clock_offset(request, now),
            image_id=self.image_ids.get(request.pod_uid, ""),
            **self.info.program_of(request.worker).model_dump(exclude={"container"}),
        )
        return self.add(attempt)

    def seal(self, attempt: Attempt, ending: Ending, outcome: Outcome, reason: str = "") -> None:
        """Records how the program ended, and that all of its output has arrived."""
        attempt = self.attempt(*attempt.key)
        if attempt.sealed:
            return
        sealed = self.annotate(
            attempt,
            sealed=True,
            # An abandoned attempt keeps its outcome, since another may already run in its place.
            outcome=attempt.outcome or outcome,
            reason=attempt.reason if attempt.outcome else reason,
            ended=from_ns(ending.time_ns),
            exit_code=ending.exit_code,
            signal=ending.signal,
            cpu_seconds=None if ending.cpu_us is None else ending.cpu_us / 1e6,
            peak_memory_bytes=None if ending.peak_memory_kib is None else ending.peak_memory_kib * 1024,
            working_dir=ending.working_dir or attempt.working_dir,
            stalled_seconds=ending.stalled_ns / 1e9,
            # The sidecar can drain a killed tap's pipes, but not a terminal. Each rank has one.
            tail_uncertain=ending.how is EndingKind.UNWITNESSED
            or ending.lost_terminal
            or (ending.how is EndingKind.KILLED and self.info.plan.is_rank(attempt.worker)),
            files_incomplete=ending.files_incomplete,
        )
        self._explain_disruption(sealed)
        if attempt.outcome is None:
            self.note_hang(None, sealed.by_archive_clock(from_ns(ending.time_ns)))

    def abandon(self, attempt: Attempt, reason: str, now: datetime) -> None:
        """Stops waiting for the attempt's seal. Output that still arrives is kept."""
        outcome, reason = Outcome.INTERRUPTED, self.disruptions.get(attempt.pod_uid, reason)
        if attempt.hung:
            outcome, reason = Outcome.FAILED, reasons.HUNG
        self.annotate(attempt, outcome=outcome, reason=reason, ended=now, abandoned=True)
        self.note_hang(None, now)

    def close(self, now: datetime) -> None:
        for attempt in self.running():
            self.abandon(attempt, reasons.JOB_ENDED, now)
        self.update_info(closed=now, attempt_count=len(list(self.attempts())), hang=self._final_hang())

    def note_hang(self, hang: Hang | None, now: datetime) -> bool:
        """Sets or clears the hang, unless it timed out or the run has ended. Returns whether it set one."""
        info = self.info
        if info.verdict or info.round.hung or hang == info.hang:
            return False
        self._past_hang = (info.hang, now) if info.hang and not hang else None
        self.update_info(hang=hang)
        return hang is not None

    def _final_hang(self) -> Hang | None:
        """A deleted job's programs may print and end before its verdict comes, which clears their hang."""
        info = self.info
        if info.verdict and info.verdict.result is Result.SUCCEEDED:
            return None
        if info.hang or not self._past_hang:
            return info.hang
        hang, cleared = self._past_hang
        ends = [(each.by_archive_clock(each.ended), each) for each in self.attempts() if each.ended]
        later = [(ended, each) for ended, each in ends if ended > hang.since]
        stopped = all(
            each.started <= cleared
            and (each.outcome is Outcome.INTERRUPTED or each.reason == reasons.STOPPED_IN_PLACE)
            for _, each in later
        )
        soon = any(ended <= cleared + _LAST_WORDS for ended, _ in later)
        return hang if stopped and soon else None

    def annotate(self, attempt: Attempt, **fields: Any) -> Attempt:
        """Sets fields on the attempt's current record, which may be newer than `attempt`, and returns it."""
        attempts = self.history[attempt.worker]
        position = next(i for i, each in enumerate(attempts) if each.attempt == attempt.attempt)
        updated = attempts[position].model_copy(update=fields)
        if updated != attempts[position]:
            attempts[position] = updated
            self._note_change(updated)
        return attempts[position]

    def update_info(self, **fields: Any) -> None:
        self.info = self.info.model_copy(update=fields)

    def note_sizes(self, attempt: Attempt, position: Position) -> None:
        self.annotate(
            attempt, stdout_bytes=position.stdout, stderr_bytes=position.stderr, dropped_bytes=position.lost
        )

    def note_disruption(self, attempt: Attempt, reason: str, time: datetime) -> None:
        """Records a sign that the attempt's pod is being taken away, unless an earlier sign is known."""
        if attempt.outcome in (None, Outcome.INTERRUPTED) and (
            not attempt.disrupted or time < attempt.disrupted
        ):
            self.annotate(attempt, disrupted=time, disruption=reason)

    def note_node(self, node: str, time: datetime, *, reachable: bool) -> None:
        """Marks a lost node's running attempts as disrupted, and clears the mark when the node returns."""
        for attempt in self.running():
            if attempt.node != node or time < attempt.started:
                continue
            if not reachable:
                self.note_disruption(attempt, reasons.NODE_LOST, time)
            elif attempt.disruption == reasons.NODE_LOST and attempt.disrupted and attempt.disrupted <= time:
                self.annotate(attempt, disrupted=None, disruption="")

    def note_journal_error(self, error: str) -> None:
        self.update_info(journal_error=self.info.journal_error or error)

    def apply_update(self, update: RunUpdate, now: datetime) -> None:
        """Records the facts in a supervised run's update: its plan, and what became of its pods."""
        if update.plan and self.info.plan.logger_properties is None:
            self.update_info(plan=update.plan)
        self.note_disruptions(update.disrupted_pods)
        self.note_gone_pods(update.gone_pods, now)
        self._forget_old_disruptions()
        for kill in update.kills:
            # With mpi, one container holds all of a pod's workers.
            for worker in self.history if self.info.plan.mpi else [kill.worker]:
                self.explain_kill(kill, worker)
        for end in update.container_ends:
            for worker in () if end.slot is None else self._workers_in_slot(end, end.slot):
                self.note_termination_message(end, worker)

    def note_disruptions(self, reasons_by_pod: Mapping[str, str]) -> None:
        self.disruptions |= reasons_by_pod
        for attempt in list(self.attempts()) if reasons_by_pod else ():
            if attempt.pod_uid in reasons_by_pod:
                self._explain_disruption(attempt)

    def note_gone_pods(self, uids: Iterable[str], now: datetime) -> None:
        self.gone_pods.update(uids)
        for attempt in self.running():
            if attempt.pod_uid in self.gone_pods:
                self.abandon(attempt, reasons.POD_LOST, now)

    def _explain_disruption(self, attempt: Attempt) -> None:
        if (reason := self.disruptions.get(attempt.pod_uid)) and attempt.reason in _VAGUE_REASONS:
            self.annotate(attempt, reason=reason)

    def _forget_old_disruptions(self) -> None:
        if len(self.disruptions) > MAX_DISRUPTIONS:
            running = {attempt.pod_uid for attempt in self.running()}
            for uid in [uid for uid in self.disruptions if uid not in running][:-MAX_DISRUPTIONS]:
                del self.disruptions[uid]

    def explain_kill(self, kill: Kill, worker: int) -> None:
        """Gives the kill's reason to the failed attempt that ended at about the same time."""
        failures = [
            (abs(attempt.ended - kill.finished), attempt)
            for attempt in self.attempts_in_pod(worker, kill.pod_uid)
            if (attempt.outcome is Outcome.FAILED or self._only_seems_deleted(attempt)) and attempt.ended
        ]
        if failures:
            distance, attempt = min(failures, key=lambda pair: pair[0])
            if distance <= _KILL_TOLERANCE and (not attempt.reason or self._only_seems_deleted(attempt)):
                self.annotate(attempt, outcome=Outcome.FAILED, reason=kill.reason)

    def _only_seems_deleted(self, attempt: Attempt) -> bool:
        """A captured pod stops as soon as its container is killed, so its sidecar may blame the pod's end."""
        return self.info.is_captured and attempt.sealed and attempt.reason == reasons.POD_DELETED

    def note_termination_message(self, end: ContainerEnd, worker: int) -> None:
        attempts = [each for each in self.attempts_in_pod(worker, end.pod_uid) if not each.missed_starts]
        attempt = container_ends.attempt_in(end, attempts, own_container=not self.info.plan.mpi)
        if attempt and not attempt.termination_message:
            self.annotate(attempt, termination_message=end.message)

    def _workers_in_slot(self, end: ContainerEnd, slot: int) -> Sequence[int]:
        if self.info.plan.mpi:
            return [] if slot else self.workers_in(end.pod, end.pod_uid)
        return workers_in_pod(self.info.plan, end.pod)[slot : slot + 1]


def _including(plan: RecordingPlan, worker: int) -> RecordingPlan:
    if worker == MASTER:
        return plan.model_copy(update={"master": True})
    first, stop = min(plan.first_worker, worker), max(plan.workers.stop, worker + 1)
    extra = plan.extra_ranks + stop - first - plan.worker_count
    groups = plan.groups or [Group(name="workers", replicas=0)]
    return plan.model_copy(update={"first_worker": first, "extra_ranks": extra, "groups": groups})


def _within_limit(plan: RecordingPlan) -> list[Group]:
    """Cuts the groups off at MAX_WORKERS, since a Job may have millions of completions."""
    groups, room = [], MAX_WORKERS - plan.first_worker
    for group in plan.groups:
        replicas = min(group.replicas, room // max(group.workers_per_pod, 1))
        groups.append(group.model_copy(update={"replicas": replicas}))
        room -= replicas * group.workers_per_pod
    return groups


def clock_offset(request: Request, now: datetime) -> float | None:
    if not 0 <= request.time_ns < 2**63:
        return None
    return round(request.time_ns / 1e9 - now.timestamp(), 3)
