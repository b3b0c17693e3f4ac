"""Puts an attempt's moments on one clock. The archive times its start and seal, and its node its end."""

from collections.abc import Sequence
from typing import NamedTuple

from jobscribe.timeline.briefs import Brief
from jobscribe.timeline.moments import Moments

# A smaller offset may be no more than the time that the sidecar's hello took.
LEAST_SKEW = 1.0


class Timed(NamedTuple):
    record: Brief
    start: float
    # None while it has no outcome.
    end: float | None
    sealed: float | None
    # How far its node's clock is taken to be ahead.
    offset: float


def on_one_clock(attempts: Sequence[Brief], moments: Moments) -> list[Timed]:
    proven = _proven_offsets(attempts, moments)
    return [_timed(attempt, moments, proven.get(attempt.node, 0)) for attempt in attempts]


def _timed(attempt: Brief, moments: Moments, proven: float) -> Timed:
    offset = proven if attempt.clock_offset_seconds is None else attempt.clock_offset_seconds
    if abs(offset) < LEAST_SKEW:
        offset = 0
    start = max(0.0, moments.seconds(attempt.started))
    if attempt.outcome is None:
        return Timed(attempt, start, None, None, offset)
    # With no seal, it is the archive that gave the attempt an end.
    end = moments.seconds(attempt.ended or attempt.started) - (offset if attempt.sealed else 0)
    sealed = moments.seals.get(attempt.key)
    if sealed is not None:
        sealed = max(sealed, start)
        end = min(end, sealed)
    return Timed(attempt, start, max(start, end), sealed, offset)


def _proven_offsets(attempts: Sequence[Brief], moments: Moments) -> dict[str, float]:
    """For older runs: the least offset of each node at which no end is before its start or after its seal."""
    offsets: dict[str, float] = {}
    for attempt in attempts:
        if not (attempt.sealed and attempt.ended):
            continue
        ended = moments.seconds(attempt.ended)
        ahead = max(0.0, ended - moments.seals.get(attempt.key, ended))
        behind = min(0.0, ended - moments.seconds(attempt.started))
        offsets[attempt.node] = max(offsets.get(attempt.node, 0.0), ahead, behind, key=abs)
    return offsets
