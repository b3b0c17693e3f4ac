"""One level-triggered pass over a job that has not ended."""

import asyncio
from dataclasses import dataclass
from datetime import datetime

from jobscribe.api.steering import RunView, Steering
from jobscribe.controller import deadlines, holds, leaving, steering
from jobscribe.controller.builders import job as build
from jobscribe.controller.claims import Archive
from jobscribe.controller.decisions import Decision, Decisions
from jobscribe.controller.link import ArchiveError
from jobscribe.controller.observe import Seen, observe
from jobscribe.controller.settings import Settings
from jobscribe.controller.status import RECORD_LOST, Situation, announcements, status_of
from jobscribe.controller.submission import Submission
from jobscribe.diagnosis.finding import Finding
from jobscribe.kube.cluster import ApiError, Cluster, Object
from jobscribe.record.model import Result, Verdict, now

# For what no watch reports: Events, foreign objects, and an archive that answers with an error.
_RECHECK_SECONDS = 3


@dataclass
class LivePass:
    cluster: Cluster
    settings: Settings
    decisions: Decisions
    submission: Submission
    archive: Archive
    view: RunView | None = None
    archive_trouble: Finding | None = None
    # A verdict that this pass reached, and that the ledger may not have.
    reached: Verdict | None = None

    @property
    def verdict(self) -> Verdict | None:
        return (self.view and self.view.info.verdict) or self.submission.stored_verdict or self.reached

    async def run(self) -> float | None:
        submission = self.submission
        await self._steer(steering.opening(submission))
        seen = await observe(self.cluster, submission)
        self.reached = self.reached or deadlines.overdue(submission, self.view, now())
        if self.view:
            await self._steer(steering.after_observing(submission, self.view, seen, self.reached))
        clash = holds.name_clash(submission, seen)
        refusal = await self._create_missing(seen) if self.view and not self.verdict and not clash else None
        hold = (
            holds.suspension(submission)
            or clash
            or refusal
            or self._archive_hold()
            or holds.pod_trouble(seen)
        )
        situation = Situation(
            submission, now(), self.view, self.archive_trouble, self.verdict, hold, seen.no_pods
        )
        status = status_of(situation)
        # Before any pod is removed, so that a verdict is never acted on and then forgotten.
        if status != submission.status:
            await self.cluster.set_field(submission.body, ("/status", status), subresource="status")
        decided = await self._scale(seen)
        decided += await leaving.remove_stranded(self.cluster, seen.pods, self.settings, now())
        await self.decisions.publish(submission.body, [*announcements(submission.status, status), *decided])
        return self._next_pass(situation, seen, unwatched=bool(clash or refusal))

    async def _steer(self, message: Steering) -> None:
        self.view, claim = None, self.submission.claim
        if not (link := self.archive.ready_link):
            lost = Finding("ArchiveNotReady", f"The archive for claim {claim} does not answer.")
            self.archive_trouble = self.archive.obstacle or lost
            return
        try:
            self.view = await link.steer(message)
        except ArchiveError as error:
            reason = "VolumeNotWritable" if error.answered else "ArchiveNotReady"
            self.archive_trouble = Finding(
                reason, f"The archive for claim {claim} failed: {error}".rstrip(".") + "."
            )
            return
        if not self.view:
            text = f"The run's folder is gone from claim {claim}, and with it the record of who has finished."
            self.archive_trouble = Finding(RECORD_LOST, text)
            self.reached = Verdict(result=Result.FAILED, reason=RECORD_LOST, message=text, time=now())

    def _archive_hold(self) -> Finding | None:
        """Running workers do not need the archive, so its absence holds only a job with some yet to start."""
        counts = self.submission.status.get("workers", {})
        return self.archive_trouble if counts.get("waiting", 1) else None

    def _wants_pods(self) -> bool:
        stopping = self.view is not None and self.view.info.round.stopping
        return not (self.verdict or self.submission.job.spec.suspend or stopping)

    async def _create_missing(self, seen: Seen) -> Finding | None:
        submission, link = self.submission, self.archive.link
        missing: list[tuple[str, Object]] = [] if seen.service else [("", build.headless_service(submission))]
        absent = [pods for pods in submission.pod_sets if pods.name not in seen.stateful_sets]
        if absent and link:
            missing.append(("", build.token_secret(submission, link.key)))
            for pods in absent:
                replicas = pods.replicas if self._wants_pods() else 0
                body = build.stateful_set(
                    submission,
                    pods,
                    replicas=replicas,
                    archive_address=self.archive.address,
                    settings=self.settings,
                )
                missing.append((pods.field, body))
        for field, body in missing:
            try:
                await self.cluster.create(body)
            except ApiError as error:
                if error.status == 403:
                    return Finding("PodsRefused", f"The cluster refuses the job's {body['kind']}: {error}")
                if error.status not in (400, 422) or not field:
                    raise
                message = f"{field} is not valid: {error}. Mend it, delete the job and apply it again."
                self.reached = Verdict(
                    result=Result.FAILED, reason="InvalidSpec", message=message, time=now()
                )
                break
        return None

    async def _scale(self, seen: Seen) -> list[Decision]:
        decided = []
        for pods in self.submission.pod_sets:
            found, replicas = seen.stateful_sets.get(pods.name), pods.replicas if self._wants_pods() else 0
            # Only the ledger knows whether a stopped round is over.
            if found and found["spec"]["replicas"] != replicas and (self.view or not replicas):
                quick = leaving.quick_to_remove(pods, seen.pods, self.view) if self.view else []
                # A grace period of 0 would be a deletion by force.
                grace = max(1, pods.grace_seconds)
                await asyncio.gather(*(self.cluster.delete(pod, grace_seconds=grace) for pod in quick))
                await self.cluster.set_field(found, ("/spec/replicas", replicas))
                decided.append(Decision("Scaled", f"Scaled StatefulSet {pods.name} to {replicas}."))
        return decided

    def _next_pass(self, situation: Situation, seen: Seen, *, unwatched: bool) -> float | None:
        if situation.finished:
            return 0
        times: list[datetime | None] = [situation.closing_time]
        if not self.verdict:
            times = list(deadlines.deadlines(self.submission, situation.now))
        waits = [(time - situation.now).total_seconds() for time in times if time and time > situation.now]
        failing = self.archive_trouble and self.archive.ready_link
        if (
            unwatched
            or failing
            or self.verdict
            or seen.lacking_pods
            or any(map(leaving.is_leaving, seen.pods))
        ):
            waits.append(_RECHECK_SECONDS)
        return min(waits, default=None)
