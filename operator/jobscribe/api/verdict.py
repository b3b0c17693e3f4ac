"""When a job is over, and with what result."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from jobscribe.record.layout import MASTER, log_name, worker_title
from jobscribe.record.model import STOPPED_BY_MPIRUN, UNFIT_POD, Attempt, Outcome, Result, RunInfo, Verdict
from jobscribe.record.wording import plural, sentence

History = Mapping[int, Sequence[Attempt]]


def has_succeeded(attempts: Sequence[Attempt], info: RunInfo) -> bool:
    if not attempts or attempts[-1].outcome is not Outcome.SUCCEEDED:
        return False
    return not info.plan.restart_together or attempts[-1].attempt >= info.round.number


def worker_state(attempts: Sequence[Attempt], info: RunInfo) -> str:
    if attempts and attempts[-1].outcome is None:
        return "running"
    if has_succeeded(attempts, info):
        return "succeeded"
    if not info.verdict:
        return "waiting"
    return "failed" if attempts and attempts[-1].outcome is Outcome.FAILED else "stopped"


def failures_of(attempts: Sequence[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.outcome is Outcome.FAILED]


def counted_failures(attempts: Sequence[Attempt], info: RunInfo) -> list[Attempt]:
    """What a rank's failure means is for mpirun to say, unless its pod could not host ranks at all."""
    failures = failures_of(attempts)
    return [each for each in failures if not info.plan.is_rank(each.worker) or each.reason in UNFIT_POD]


def breaks_round(attempt: Attempt, info: RunInfo) -> bool:
    if attempt.outcome is Outcome.INTERRUPTED:
        return attempt.reason != STOPPED_BY_MPIRUN
    return attempt.outcome is Outcome.FAILED and bool(counted_failures([attempt], info))


def no_rank_captured(attempts: Iterable[Attempt], info: RunInfo) -> str:
    """A sentence, if mpirun has run to its end and no rank has had a log of its own."""
    if not info.plan.mpi:
        return ""
    ran = [attempt for attempt in attempts if attempt.reason not in UNFIT_POD]
    if not ran or any(attempt.worker != MASTER or attempt.outcome is None for attempt in ran):
        return ""
    return f"No rank was captured, so all output is in logs/{log_name(MASTER)}.log.*"


def success(history: History, info: RunInfo, now: datetime) -> Verdict | None:
    plan = info.plan
    # From the last, which tends to finish last: most calls stop at the first worker that they look at.
    deciders = [MASTER] if plan.master else reversed(plan.members)
    if not all(has_succeeded(history[worker], info) for worker in deciders):
        return None
    if plan.mpi:
        everyone = (attempt for attempts in history.values() for attempt in attempts)
        message = f"mpirun succeeded. {no_rank_captured(everyone, info)}".rstrip()
    elif plan.master:
        message = "The master succeeded."
    else:
        message = (
            f"All {plan.worker_count} workers succeeded."
            if plan.worker_count > 1
            else "The worker succeeded."
        )
    return Verdict(result=Result.SUCCEEDED, reason="Completed", message=message, time=now)


def worker_failure(attempts: Sequence[Attempt], info: RunInfo, now: datetime) -> Verdict | None:
    failures = counted_failures(attempts, info)
    if len(failures) <= info.plan.backoff_limit:
        return None
    return _backoff_exceeded(failures[-1], f"It failed {plural(len(failures), 'time')}", info, now)


def round_failure(failures: Sequence[Attempt], info: RunInfo, now: datetime) -> Verdict | None:
    """For a round that has stopped, given its failed attempts."""
    count = info.round.earlier_failures + 1
    if count <= info.plan.backoff_limit:
        return None
    first = min(failures, key=lambda attempt: attempt.ended or now)
    return _backoff_exceeded(first, f"The job failed {plural(count, 'time')}", info, now)


def deleted(now: datetime) -> Verdict:
    return Verdict(
        result=Result.DELETED, reason="Deleted", message="The job was deleted before it ended.", time=now
    )


def too_many_attempts(worker: int, limit: int, now: datetime) -> Verdict:
    message = sentence(f"{worker_title(worker)} has had {limit} attempts, which is the most there can be")
    return Verdict(result=Result.FAILED, reason="TooManyAttempts", message=message, time=now)


def deadline_exceeded(seconds: int, now: datetime) -> Verdict:
    message = f"The job had not ended after activeDeadlineSeconds ({seconds})."
    return Verdict(result=Result.FAILED, reason="DeadlineExceeded", message=message, time=now)


def _backoff_exceeded(attempt: Attempt, how_often: str, info: RunInfo, now: datetime) -> Verdict:
    message = (
        f"{sentence(f'{worker_title(attempt.worker)} {attempt.ending}')} "
        f"{how_often}, and backoffLimit is {info.plan.backoff_limit}. "
        f"Its output is in logs/{log_name(attempt.worker)}.log.*"
    )
    return Verdict(result=Result.FAILED, reason="BackoffLimitExceeded", message=message, time=now)
