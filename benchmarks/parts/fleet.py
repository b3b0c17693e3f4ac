"""A thousand workers into one archive, on the disk as it is and with every sync 20 ms slower."""

import asyncio
import contextlib
import random
import re
import resource
import time
from collections.abc import Iterator
from statistics import mean
from typing import NamedTuple

from benchmarks.archive import Archive, get, log_files, serving
from benchmarks.bench import Bench
from benchmarks.figures import Figure
from benchmarks.lines import make_lines
from benchmarks.processes import TIMEOUT, cpu_seconds, open_files, peak_mib
from benchmarks.sender import RATE, Sender
from benchmarks.workload import Workload

_SAMPLE_SECONDS = 0.25
_SLOW_SYNC_SECONDS = 0.02


class _Sample(NamedTuple):
    time: float
    cpu: float
    files: int
    mean_backlog: float
    worst_backlog: float


class _Observed(NamedTuple):
    joining_seconds: float
    # While every worker is printing, after the warm-up; and from first to last.
    steady: list[_Sample]
    samples: list[_Sample]


async def _drive(archive: Archive, senders: list[Sender], *, seconds: float) -> _Observed:
    # Real workers are not in step.
    stagger, delays = seconds / 12, random.Random(0)
    samples = []
    with contextlib.ExitStack() as connections:
        async with asyncio.timeout(TIMEOUT), asyncio.TaskGroup() as tasks:
            asked = time.monotonic()
            channels = await asyncio.gather(*(sender.connect() for sender in senders))
            began = time.monotonic()
            shipping = []
            for sender, channel in zip(senders, channels, strict=True):
                connections.callback(channel.close)
                shipping.append(tasks.create_task(sender.ship(channel, after=delays.uniform(0, stagger))))
            while not all(task.done() for task in shipping):
                backlogs = [sender.backlog_seconds() for sender in senders]
                usage = cpu_seconds(archive.process), open_files(archive.process)
                samples.append(_Sample(time.monotonic() - began, *usage, mean(backlogs), max(backlogs)))
                await asyncio.sleep(_SAMPLE_SECONDS)
    return _Observed(began - asked, [each for each in samples if seconds / 3 <= each.time < seconds], samples)


def _mean_commit_seconds(archive: Archive) -> float:
    totals = dict(
        re.findall(r"archive_sync_seconds_(sum|count) (\S+)", get(archive.metrics_port, "/metrics"))
    )
    return float(totals["sum"]) / float(totals["count"])


def _trial(bench: Bench, *, slow: bool) -> Iterator[Figure]:
    workers, seconds = bench.scale((1000, 30), quick=(50, 3))
    lines = make_lines(workers + RATE * seconds)
    shim = {"LD_PRELOAD": str(bench.compiled("slow_sync", "-shared", "-fPIC"))} if slow else {}
    with bench.folder() as folder, serving(folder, workers=workers, environment=shim) as archive:
        senders = [Sender(archive, each, lines[each : each + RATE * seconds]) for each in range(workers)]
        joining, steady, samples = asyncio.run(_drive(archive, senders, seconds=seconds))
        memory, commit = peak_mib(archive.process), _mean_commit_seconds(archive)
        for sender in senders:
            files = log_files(archive.paths, sender.worker)
            Workload(b"".join(sender.lines)).check_files(f"worker {sender.worker}'s log", files)
    if slow and commit < _SLOW_SYNC_SECONDS:
        raise RuntimeError(f"A commit took {commit:.4f} s, so the shim did not slow the archive's syncs.")

    half = len(steady) // 2
    earlier, later = (mean(each.mean_backlog for each in part) for part in (steady[:half], steady[half:]))
    cores = (steady[-1].cpu - steady[0].cpu) / (steady[-1].time - steady[0].time)
    oldest = max(each.worst_backlog for each in samples)
    files_each = max(each.files for each in samples) / workers
    name = f"{workers:,} workers at {RATE} lines/s{', 20 ms syncs' if slow else ''}"
    yield Figure(f"{name}: growth of the backlog", [later - earlier], "s", ("at most", 0.25))
    yield Figure(f"{name}: oldest unsynced line", [oldest], "s", ("at most", 5))
    yield Figure(f"{name}: archive's CPU", [cores], "core", ("under", 1))
    yield Figure(f"{name}: archive's peak memory", [memory], "MiB", ("under", 300))
    yield Figure(f"{name}: archive's open files", [files_each], "a worker", ("at most", 3))
    if lost := sum(sender.connections - 1 for sender in senders):
        yield Figure(f"{name}: connections lost and made again", [lost], "connections")
    yield Figure(f"{name}: until all have permits", [joining], "s")


def measure(bench: Bench) -> Iterator[Figure]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for slow in (False, True):
        yield from _trial(bench, slow=slow)
