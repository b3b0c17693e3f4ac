"""Cuts the picture into as many columns as a terminal has."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from jobscribe.record.model import Outcome
from jobscribe.timeline.model import Lane, Phase, Timeline

_TICKS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900)
_LONG_TICKS = (1800, 3600, 7200, 10800, 21600, 43200)
_DAY = 86400
_TICK_COLUMNS = 9

# A phase; how an attempt ended there; the number of one that began there; or nothing.
Slot = Phase | Outcome | int | None


class Columns:
    def __init__(self, timeline: Timeline, count: int) -> None:
        self._timeline, self.count = timeline, count
        self._width = timeline.seconds / count

    def ticks(self) -> Iterator[tuple[int, str]]:
        least = self._width * _TICK_COLUMNS
        steps = (each for each in (*_TICKS, *_LONG_TICKS) if each >= least)
        step = next(steps, _DAY * math.ceil(least / _DAY))
        for number in range(math.ceil(self._timeline.seconds / step)):
            yield self._column(number * step), _tick_text(number * step)

    def strip(self, lanes: Sequence[Lane]) -> list[Slot]:
        """A column has the phase that took most of its time. Marks go on top, failures last."""
        shares: list[Counter[Phase]] = [Counter() for _ in range(self.count)]
        for lane in lanes:
            for span in lane.spans:
                for column, seconds in self._overlaps(span.start, span.end):
                    shares[column][span.phase] += math.ceil(seconds * 1e6)
        slots: list[Slot] = [share.most_common(1)[0][0] if share else None for share in shares]
        marks = [mark for lane in lanes for mark in lane.marks]
        if len(lanes) == 1:
            for before, mark in pairwise(marks):
                # A quick retry begins in the column that has the failure.
                column = max(self._column(mark.start), self._column(before.end) + 1)
                if column <= self._column(mark.end):
                    slots[column] = mark.attempt
        for outcome in (Outcome.INTERRUPTED, Outcome.FAILED):
            for mark in marks:
                if mark.outcome is outcome and not mark.stopped:
                    slots[self._column(mark.end)] = outcome
        return slots

    def values(self, row: Sequence[float | None], step: float, *, peak: bool) -> list[float | None]:
        steps = ((place * step, (place + 1) * step, value) for place, value in enumerate(row))
        return self._gather(steps, peak=peak)

    def waiting(self) -> list[float | None]:
        queue = self._timeline.queue
        ends = [*(step.time for step in queue[1:]), self._timeline.seconds]
        steps = ((step.time, end, step.waiting) for step, end in zip(queue, ends, strict=True))
        return self._gather(steps, peak=True)

    def _gather(
        self, steps: Iterable[tuple[float, float, float | None]], *, peak: bool
    ) -> list[float | None]:
        found: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)
        for start, end, value in steps:
            if value is not None:
                for column, seconds in self._overlaps(start, end):
                    found[column].append((value, seconds))
        merged = {
            column: max(parts)[0] if peak else sum(a * b for a, b in parts) / sum(b for _, b in parts)
            for column, parts in found.items()
        }
        return [merged.get(column) for column in range(self.count)]

    def _column(self, time: float) -> int:
        return min(int(time / self._width), self.count - 1)

    def _overlaps(self, start: float, end: float) -> Iterator[tuple[int, float]]:
        for column in range(self._column(start), self._column(end) + 1):
            if (seconds := min(end, (column + 1) * self._width) - max(start, column * self._width)) > 1e-9:
                yield column, seconds


def _tick_text(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    parts = ((minutes // 60, "h"), (minutes % 60, "m"), (milliseconds / 1000, "s"))
    return "".join(f"{count:g}{unit}" for count, unit in parts if count) or "0"
