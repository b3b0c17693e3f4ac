"""Short phrases for a picture. static/timeline.js words durations in the same way."""

from jobscribe.record.model import STOPPED_BY_MPIRUN, Attempt, Outcome
from jobscribe.record.units import duration_text
from jobscribe.record.wording import clock, plural
from jobscribe.timeline.model import Timeline

# Reasons of attempts that were stopped through no trouble of their own.
FOR_OTHERS_SAKE = ("JobEnded", "RoundEnded", STOPPED_BY_MPIRUN)


def span_text(seconds: float) -> str:
    """Many phases take less than a tenth of a second, which is not none."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    return duration_text(seconds)


def attempt_status(attempt: Attempt) -> str:
    if attempt.outcome is None:
        return "running"
    if attempt.outcome is Outcome.SUCCEEDED:
        return "succeeded"
    if attempt.reason in FOR_OTHERS_SAKE:
        return "stopped"
    if attempt.reason:
        return attempt.reason
    return f"exit {attempt.exit_code}" if attempt.signal is None else f"signal {attempt.signal}"


def state_text(timeline: Timeline) -> str:
    is_news = timeline.reason not in ("", "Completed", timeline.state)
    return f"{timeline.state} ({timeline.reason})" if is_news else timeline.state


def about_the_run(timeline: Timeline) -> str:
    length = f"{span_text(timeline.seconds)}{' so far' if timeline.live else ''}"
    return f"Run {timeline.run}: {plural(timeline.workers, 'worker')}, {length} from {clock(timeline.origin)}"
