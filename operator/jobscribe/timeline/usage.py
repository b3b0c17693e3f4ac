"""From each worker's samples to CPU, memory and output on one grid of times.

CPU and output are sampled as totals, so their rates stay true averages however few samples were read.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from jobscribe.record.samples import Sample
from jobscribe.timeline.clocks import Timed
from jobscribe.timeline.model import Series, Usage
from jobscribe.timeline.moments import Moments
from jobscribe.timeline.thinning import Reading

# A running worker whose samples are further behind the newest is not waited for.
_PATIENCE = 60.0

Curve = list[tuple[float, float]]


class _Rows:
    def __init__(self, steps: int) -> None:
        self.cpu, self.memory, self.printed = ([0.0] * steps for _ in range(3))

    def __iter__(self) -> Iterator[list[float]]:
        return iter((self.cpu, self.memory, self.printed))

    def series(self, known: int) -> Series:
        rest = [None] * (len(self.cpu) - known)
        return Series(
            cpu_cores=[*(round(value, 3) for value in self.cpu[:known]), *rest],
            memory_bytes=[*(round(value) for value in self.memory[:known]), *rest],
            printed_bytes_per_second=[*(round(value, 1) for value in self.printed[:known]), *rest],
        )


class UsageGrid:
    """Takes one worker at a time, and keeps only sums."""

    def __init__(self, moments: Moments, seconds: float, steps: int, *, keep_each: bool) -> None:
        self._moments, self._seconds, self._steps = moments, seconds, steps
        self._step = seconds / steps
        self._total, self._highest = _Rows(steps), _Rows(steps)
        self._each: dict[int, _Rows] | None = {} if keep_each else None
        # For each running attempt, how far its samples go.
        self._frontiers: list[float] = []
        self._sampled = self._thinned = False

    def add(self, worker: int, attempts: Sequence[Timed], reading: Reading) -> None:
        self._sampled |= bool(reading.samples)
        self._thinned |= reading.thinned
        samples = defaultdict(list)
        for sample in reading.samples:
            samples[sample.attempt].append(sample)
        rows = _Rows(self._steps)
        for attempt in attempts:
            self._add_attempt(rows, attempt, samples.get(attempt.record.attempt, []))
        for own, total, highest in zip(rows, self._total, self._highest, strict=True):
            total[:] = map(float.__add__, total, own)
            highest[:] = map(max, highest, own)
        if self._each is not None:
            self._each[worker] = rows

    def usage(self) -> Usage | None:
        if not self._sampled:
            return None
        known = self._known_steps()
        total, highest = self._total.series(known), self._highest.series(known)
        return Usage(step=self._step, total=total, highest=highest, thinned=self._thinned)

    def series_of(self, worker: int) -> Series | None:
        return self._each[worker].series(self._known_steps()) if self._each and self._sampled else None

    def _known_steps(self) -> int:
        """Past the last samples of a live run, a sum would fall as if the work had stopped."""
        if not self._frontiers:
            return self._steps
        newest = max(self._frontiers)
        known = min(time for time in self._frontiers if time >= newest - _PATIENCE)
        return min(self._steps, int(known / self._step))

    def _add_attempt(self, rows: _Rows, attempt: Timed, samples: list[Sample]) -> None:
        record, start = attempt.record, attempt.start
        end = self._seconds if attempt.end is None else attempt.end
        cpu: Curve = [(start, 0)]
        printed: Curve = [(start, 0)]
        memory: Curve = []
        time = start
        for sample in samples:
            time = min(max(self._moments.seconds(sample.time) - attempt.offset, time), end)
            _extend(cpu, time, sample.cpu_seconds)
            _extend(printed, time, sample.printed_bytes)
            # The sample at exit finds no process left.
            if sample.memory_bytes:
                memory.append((time, float(sample.memory_bytes)))
        if record.sealed:
            time = end
            _extend(cpu, end, record.cpu_seconds)
            _extend(printed, end, record.printed_bytes)
            # A short attempt may have no other sample.
            memory = memory or [(end, float(record.peak_memory_bytes or 0))]
        elif attempt.end is None and samples:
            self._frontiers.append(time)
        self._spread_rate(rows.cpu, cpu)
        self._spread_rate(rows.printed, printed)
        self._spread_level(rows.memory, memory, start, time)

    def _spread_rate(self, row: list[float], curve: Curve) -> None:
        step = self._step
        for (start, before), (end, after) in pairwise(curve):
            if after == before:
                continue
            first, last = self._steps_of(start, end)
            if first == last:
                row[first] += (after - before) / step
                continue
            rate = (after - before) / (end - start)
            row[first] += rate * (first + 1 - start / step)
            for place in range(first + 1, last):
                row[place] += rate
            row[last] += rate * (end / step - last)

    def _spread_level(self, row: list[float], points: Curve, start: float, end: float) -> None:
        """Each sample stands for the time that is nearer to it than to another. A step has its highest."""
        edges = [start, *((earlier[0] + later[0]) / 2 for earlier, later in pairwise(points)), end]
        for (_, value), (left, right) in zip(points, pairwise(edges), strict=False):
            first, last = self._steps_of(left, right)
            for place in range(first, last + 1):
                if value > row[place]:
                    row[place] = value

    def _steps_of(self, start: float, end: float) -> tuple[int, int]:
        first = min(int(start / self._step), self._steps - 1)
        return first, max(first, min(math.ceil(end / self._step), self._steps) - 1)


def _extend(curve: Curve, time: float, total: float | None) -> None:
    """A total never falls, and never leaps within an instant."""
    if total is None or not math.isfinite(total):
        return
    total = max(total, curve[-1][1])
    if len(curve) > 1 and time - curve[-1][0] < 0.05:
        curve.pop()
    curve.append((time, total))
