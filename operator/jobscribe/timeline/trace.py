"""The picture in Chrome's Trace Event Format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any

from jobscribe.record.model import Outcome
from jobscribe.timeline.model import PHASE_TITLES, Lane, Series, Timeline
from jobscribe.timeline.words import state_text

# Viewers sort by these numbers, and take a thread with its process's number for a special one.
_WORKERS, _TOTALS, _EACH = 1, 2, 3
_FIRST_THREAD = 10_000

Event = dict[str, Any]


def trace_of(timeline: Timeline) -> str:
    about = {
        **timeline.model_dump(mode="json", include={"job", "run", "origin", "notes"}),
        "state": state_text(timeline),
    }
    trace = {"traceEvents": list(_events(timeline)), "displayTimeUnit": "ms", "otherData": about}
    return json.dumps(trace, separators=(",", ":")) + "\n"


def _events(timeline: Timeline) -> Iterator[Event]:
    yield from _process(_WORKERS, timeline.job)
    for lane in timeline.lanes:
        yield from _lane(lane)
    yield from _process(_TOTALS, "Totals")
    for step in timeline.queue:
        for state in ("waiting", "running", "ended"):
            yield _counter(_TOTALS, "Workers", step.time, state, getattr(step, state))
    if not (usage := timeline.usage):
        return
    yield from _usage(_TOTALS, "", usage.total, usage.step)
    if each := [(lane.title, lane.usage) for lane in timeline.lanes if lane.usage]:
        yield from _process(_EACH, "Each worker")
        for title, series in each:
            yield from _usage(_EACH, f"{title} ", series, usage.step)


def _process(pid: int, name: str) -> Iterator[Event]:
    yield {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}
    yield {"ph": "M", "pid": pid, "name": "process_sort_index", "args": {"sort_index": pid}}


def _lane(lane: Lane) -> Iterator[Event]:
    thread = {"pid": _WORKERS, "tid": _FIRST_THREAD + lane.worker}
    name = f"{lane.title} ({lane.group})" if lane.group else lane.title
    yield {"ph": "M", **thread, "name": "thread_name", "args": {"name": name}}
    marks = {mark.attempt: mark for mark in lane.marks}
    for span in lane.spans:
        args: Event = {"worker": lane.worker, "attempt": span.attempt}
        if span.note:
            args["note"] = span.note
        if (mark := marks.get(span.attempt)) and span.start >= mark.start:
            args |= {"node": mark.node, "ending": mark.ending}
        start = _microseconds(span.start)
        when = {"ts": start, "dur": _microseconds(span.end) - start}
        yield {"ph": "X", **thread, **when, "cat": "phase", "name": PHASE_TITLES[span.phase], "args": args}
    for mark in lane.marks:
        if mark.outcome and mark.outcome is not Outcome.SUCCEEDED and not mark.stopped:
            args = {"worker": lane.worker, "attempt": mark.attempt, "ending": mark.ending}
            what = {"cat": "attempt", "name": mark.outcome.lower(), "args": args}
            yield {"ph": "i", "s": "t", **thread, "ts": _microseconds(mark.end), **what}


def _usage(pid: int, prefix: str, series: Series, step: float) -> Iterator[Event]:
    for name, unit, values in (
        ("CPU", "cores", series.cpu_cores),
        ("Memory", "bytes", series.memory_bytes),
        ("Output", "bytes/s", series.printed_bytes_per_second),
    ):
        for place, value in enumerate(values):
            if value is not None and (not place or value != values[place - 1]):
                yield _counter(pid, prefix + name, place * step, unit, value)


def _counter(pid: int, name: str, time: float, key: str, value: float) -> Event:
    return {"ph": "C", "pid": pid, "ts": _microseconds(time), "name": name, "args": {key: value}}


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
