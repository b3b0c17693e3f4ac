"""How many workers wait, run and have ended. It follows from the lanes, so the two always agree."""

import math
from collections import Counter
from collections.abc import Sequence

from jobscribe.timeline.clocks import Timed
from jobscribe.timeline.model import QueueStep, Span

_MOST_STEPS = 2000


class Queue:
    def __init__(self, workers: int, seconds: float) -> None:
        self._workers, self._seconds = workers, seconds
        self._waiting: Counter[float] = Counter()
        self._running: Counter[float] = Counter()

    def add(self, attempts: Sequence[Timed], spans: Sequence[Span]) -> None:
        """A span that lies outside the attempt that it belongs to is a wait for that attempt."""
        starts = {each.record.attempt: round(each.start, 3) for each in attempts}
        ends = {each.record.attempt: round(each.end, 3) for each in attempts if each.end is not None}
        for span in spans:
            if span.start < starts.get(span.attempt, math.inf):
                self._count(self._waiting, span)
            elif span.start < ends.get(span.attempt, math.inf):
                self._count(self._running, span)

    def steps(self) -> list[QueueStep]:
        steps: list[QueueStep] = []
        waiting = running = 0
        for time in sorted({0.0, *self._waiting, *self._running}):
            waiting, running = waiting + self._waiting[time], running + self._running[time]
            if time < self._seconds and (not steps or steps[-1][1:3] != (waiting, running)):
                steps.append(QueueStep(time, waiting, running, self._workers - waiting - running))
        return _thinned(steps)

    def _count(self, changes: "Counter[float]", span: Span) -> None:
        changes[span.start] += 1
        changes[span.end] -= 1


def _thinned(steps: list[QueueStep]) -> list[QueueStep]:
    """Keeps the steps that last longest, and an even share of the rest for those who zoom in."""
    if len(steps) <= _MOST_STEPS:
        return steps
    half = _MOST_STEPS // 2 - 1
    by_length = sorted(range(len(steps) - 1), key=lambda place: steps[place].time - steps[place + 1].time)
    kept = {*by_length[:half], *range(0, len(steps), math.ceil(len(steps) / half)), len(steps) - 1}
    return [steps[place] for place in sorted(kept)]
