"""From how a program ended to what that means for its worker."""

from jobscribe.ending import Ending, How
from jobscribe.record.model import Outcome, RunInfo

POD_DELETED = "PodDeleted"
POD_LOST = "PodLost"
POD_RESTARTED = "PodRestarted"
ROUND_ENDED = "RoundEnded"
_NOT_FOUND = 127


def judge(ending: Ending, info: RunInfo) -> tuple[Outcome, str]:
    if ending.how is How.NEVER_RAN:
        return Outcome.INTERRUPTED, "NeverStarted"
    if ending.how is How.UNWITNESSED:
        return Outcome.INTERRUPTED, POD_RESTARTED
    if ending.pod_leaving:
        return Outcome.INTERRUPTED, why_pod_went(info, otherwise=POD_DELETED)
    if ending.how is How.NOT_STARTED:
        return Outcome.FAILED, "CommandNotFound" if ending.exit_code == _NOT_FOUND else "NotExecutable"
    if ending.stop_requested:
        # The pod stayed, so this was a failed probe, or someone's `kill`. Exit code 0 does not excuse it.
        return Outcome.FAILED, "StoppedInPlace"
    if ending.exit_code == 0:
        return Outcome.SUCCEEDED, ""
    if info.suspended:
        # Pods do not all hear of a suspension at once, and the late ones crash on losing their peers.
        return Outcome.INTERRUPTED, "Suspended"
    return Outcome.FAILED, ""


def why_pod_went(info: RunInfo, *, otherwise: str) -> str:
    if info.verdict:
        return "JobEnded"
    if info.suspended:
        return "Suspended"
    return ROUND_ENDED if info.round.stopping else otherwise
