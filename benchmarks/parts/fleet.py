"""Thousands of workers into one archive, on the disk as it is and with every sync 20 ms slower."""

import asyncio
import contextlib
import gc
import os
import random
import re
import resource
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import mean
from typing import NamedTuple

from benchmarks.archive import JOBSCRIBE, QUIET, Archive, get, log_files, serving
from benchmarks.bench import Bench
from benchmarks.figures import Figure, Target
from benchmarks.lines import make_lines
from benchmarks.processes import TIMEOUT, cpu_seconds, open_files, peak_mib, require_alive, running
from benchmarks.sender import Script, Sender
from benchmarks.workload import Workload, WrongOutput

_SAMPLE_SECONDS = 0.5
_SLOW_SYNC_SECONDS = 0.02
# Enough to keep the archive busy. With more, this one process is too slow for the handshakes' time-outs.
_HANDSHAKES_AT_ONCE = 500


@dataclass(frozen=True)
class _Load:
    workers: int
    rate: int
    # The first fifth is a warm-up. Each half of the rest should be a whole number of the senders' pauses.
    seconds: float
    # The targets.
    cores: float
    memory_mib: float
    sync_seconds: float
    # Whether to go on to kill the archive, and to read the run.
    is_largest: bool = False


_BUSY = _Load(1000, 100, 25, cores=0.35, memory_mib=300, sync_seconds=5)
_LARGEST = _Load(10_000, 10, 65, cores=1, memory_mib=512, sync_seconds=15, is_largest=True)


class _Sample(NamedTuple):
    time: float
    cpu: float
    backlog: float


class _Trial:
    def __init__(self, name: str, load: _Load, archive: Archive, environment: dict[str, str]) -> None:
        self._name, self._load, self._archive, self._environment = name, load, archive, environment
        script = Script(make_lines(load.workers + load.rate * TIMEOUT), load.rate)
        self.senders = [Sender(archive, worker, script) for worker in range(load.workers)]
        self.figures: list[Figure] = []
        self._files = 0
        self._memory = 0.0

    async def run(self, processes: contextlib.ExitStack) -> None:
        begun, delays = asyncio.Event(), random.Random(0)
        handshakes = asyncio.Semaphore(_HANDSHAKES_AT_ONCE)
        async with asyncio.timeout(TIMEOUT), asyncio.TaskGroup() as tasks:
            shipping = [tasks.create_task(sender.ship(begun, handshakes)) for sender in self.senders]
            joining = await self._until(lambda: all(sender.connections for sender in self.senders))
            self._add("until all have permits", joining, "s")
            for sender in self.senders:
                # Real workers are not in step.
                sender.begin(after=delays.uniform(0, self._load.seconds / 10))
            begun.set()
            await self._print_steadily()
            if self._load.is_largest:
                await self._kill_and_restart(processes)
            for sender in self.senders:
                sender.end()
            self._add("until all are sealed", await self._until(lambda: all(t.done() for t in shipping)), "s")
        self._add("archive's peak memory", self._memory, "MiB", ("under", self._load.memory_mib))
        self._add(
            "archive's open files", self._files, "files", ("under", min(16_000, 3 * len(shipping) + 50))
        )

    async def _print_steadily(self) -> None:
        load, began, samples = self._load, time.monotonic(), []
        at_first: list[float] = []

        def oldest() -> float:
            return max(max(sender.longest_wait, sender.backlog_seconds()) for sender in self.senders)

        def sample() -> bool:
            if (seconds := time.monotonic() - began) >= load.seconds / 5:
                backlog = sum(sender.backlog_seconds() for sender in self.senders) / load.workers
                samples.append(_Sample(seconds, cpu_seconds(self._archive.process), backlog))
            if seconds >= load.seconds / 2 and not at_first:
                at_first.append(oldest())
                for sender in self.senders:
                    sender.longest_wait = 0
            return seconds >= load.seconds

        await self._until(sample)
        half = len(samples) // 2
        earlier, later = (mean(each.backlog for each in part) for part in (samples[:half], samples[half:]))
        cores = (samples[-1].cpu - samples[0].cpu) / (samples[-1].time - samples[0].time)
        self._add("growth of the backlog", later - earlier, "s", ("at most", 0.25))
        self._add("oldest unsynced line", max(*at_first, oldest()), "s", ("at most", load.sync_seconds))
        self._add("oldest unsynced line, in the second half", oldest(), "s")
        self._add("archive's CPU", cores, "core", ("under", load.cores))
        if lost := sum(sender.connections - 1 for sender in self.senders):
            self._add("connections lost and made again", lost, "connections")
        if self._environment and (commit := _mean_commit_seconds(self._archive)) < _SLOW_SYNC_SECONDS:
            raise RuntimeError(f"A commit took {commit:.4f} s, so the shim did not slow the archive's syncs.")

    async def _kill_and_restart(self, processes: contextlib.ExitStack) -> None:
        old, before = self._archive.process, [sender.connections for sender in self.senders]
        killed = time.monotonic()
        old.kill()
        await asyncio.to_thread(old.wait)
        assert isinstance(old.args, list)
        new = processes.enter_context(running(old.args, env={**os.environ, **QUIET, **self._environment}))
        self._archive = replace(self._archive, process=new)
        await self._until(
            lambda: all(
                sender.connections > count and sender.has_caught_up
                for sender, count in zip(self.senders, before, strict=True)
            )
        )
        self._add("from a kill until all have caught up", time.monotonic() - killed, "s", ("at most", 60))

    async def _until(self, condition: Callable[[], bool]) -> float:
        """Watches the archive's files and memory meanwhile. Returns how long it took."""
        began = time.monotonic()
        while not condition():
            await asyncio.sleep(_SAMPLE_SECONDS)
            require_alive(self._archive.process)
            self._files = max(self._files, open_files(self._archive.process))
            self._memory = max(self._memory, peak_mib(self._archive.process))
        return time.monotonic() - began

    def _add(self, what: str, value: float, unit: str, target: Target | None = None) -> None:
        self.figures.append(Figure(f"{self._name}: {what}", [value], unit, target))


def _mean_commit_seconds(archive: Archive) -> float:
    totals = dict(
        re.findall(r"archive_sync_seconds_(sum|count) (\S+)", get(archive.metrics_port, "/metrics"))
    )
    return float(totals["sum"]) / float(totals["count"])


def _read(name: str, archive: Archive, senders: list[Sender]) -> Iterator[Figure]:
    """Times the commands, start-up included."""
    job = archive.paths.job
    for verb, *arguments in (["why", job], ["queue", job], ["logs", job, "--tail", "1"]):
        began = time.monotonic()
        command = [JOBSCRIBE, verb, *arguments, f"--dir={archive.paths.volume}"]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        seconds = time.monotonic() - began
        if verb == "logs":
            shown = sorted(line.partition(b"] ")[2] for line in output.splitlines())
            if shown != sorted(sender.printed().splitlines()[-1] for sender in senders):
                raise WrongOutput("logs --tail 1 did not show each worker's last line.")
        elif str(len(senders)).encode() not in output.replace(b",", b""):
            raise WrongOutput(f"{verb} did not count {len(senders)} workers: {output[:500]!r}")
        yield Figure(f"{name}: {' '.join([verb, *arguments[1:]])}", [seconds], "s", ("under", 5))


def _trial(bench: Bench, load: _Load, *, slow: bool) -> Iterator[Figure]:
    name = f"{load.workers:,} workers at {load.rate} lines/s{', 20 ms syncs' if slow else ''}"
    shim = {"LD_PRELOAD": str(bench.compiled("slow_sync", "-shared", "-fPIC"))} if slow else {}
    with contextlib.ExitStack() as processes:
        folder = processes.enter_context(bench.folder())
        archive = processes.enter_context(serving(folder, workers=load.workers, environment=shim))
        trial = _Trial(name, load, archive, shim)
        asyncio.run(trial.run(processes))
        for sender in trial.senders:
            files = log_files(archive.paths, sender.worker)
            Workload(sender.printed()).check_files(f"worker {sender.worker}'s log", files)
        yield from trial.figures
        if load.is_largest and not slow:
            yield from _read(name, archive, trial.senders)


def measure(bench: Bench) -> Iterator[Figure]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    thresholds = gc.get_threshold()
    # Otherwise this process spends much of its time scanning the senders, and delays them.
    gc.set_threshold(100_000)
    try:
        for load in (_BUSY, _LARGEST):
            for slow in (False, True):
                yield from _trial(
                    bench, bench.scale(load, quick=replace(load, workers=50, seconds=3)), slow=slow
                )
    finally:
        gc.set_threshold(*thresholds)
