"""Stores many small frames in batches: one thread writes them all, and then many threads sync them.

Threads pass Python's global lock to one another at every system call, and each pass costs CPU. So the work
between syncs runs on as few threads as keep up, and the event loop waits for it.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

from jobscribe.record import disk

# The pause between batches. It is small beside the one that so many workers leave between frames.
_PAUSE_SECONDS = 0.03
# How often the waiting loop checks the steps. It stops waiting if they use less than this share of a core.
_WAIT_SECONDS, _BUSY = 0.01, 0.4
_LONGEST_WAIT_SECONDS = 0.25
# Threads are added once a call waits this long for one.
_LATE_SECONDS = 0.06
_GROW, _SHRINK = 1.5, 0.97


@dataclass(slots=True)
class _Call:
    steps: disk.Steps
    key: Hashable
    result: asyncio.Future[float]
    queued_at: float = 0
    # The file to sync next, and the error of the last sync or step.
    fd: int = -1
    error: Exception | None = None
    sync_seconds: float = 0


class _Stage:
    """A queue of calls, and the threads that work on it."""

    def __init__(self, work: Callable[[_Call], None], size: int, name: str) -> None:
        self._work, self._size, self._threads = work, size, ThreadPoolExecutor(size, name)
        self._queue: deque[_Call] = deque()
        self._limit = 1.0
        self._running: list[Future[None]] = []

    def add(self, call: _Call) -> None:
        call.queued_at = time.monotonic()
        self._queue.append(call)

    def start_threads(self) -> list[Future[None]]:
        """Returns those that it started."""
        self._running = [thread for thread in self._running if not thread.done()]
        earlier = len(self._running)
        # If the pod may start no more threads, the running ones take the calls.
        with suppress(RuntimeError):
            for _ in range(min(int(self._limit) - earlier, len(self._queue))):
                self._running.append(self._threads.submit(self._empty_queue))
        return self._running[earlier:]

    def adjust_limit(self, *, may_grow: bool = True) -> None:
        late = False
        with suppress(IndexError):
            late = may_grow and time.monotonic() - self._queue[0].queued_at > _LATE_SECONDS
        self._limit = max(1, min(self._size, self._limit * (_GROW if late else _SHRINK)))

    def _empty_queue(self) -> None:
        while True:
            try:
                call = self._queue.popleft()
            except IndexError:
                return
            self._work(call)


class BatchPool:
    def __init__(self, size: int) -> None:
        self._stepping, self._syncing = (
            _Stage(self._step, size, "batch"),
            _Stage(self._sync, size, "batch-sync"),
        )
        self._done: deque[_Call] = deque()
        # The CPU time of each step. The process's would include compressing, which needs no global lock.
        self._cpu_seconds: deque[float] = deque()
        self._keys: set[Hashable] = set()
        self._timer: asyncio.TimerHandle | None = None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    async def __call__(self, steps: disk.Steps, key: Hashable) -> float:
        """Takes the steps in threads, and returns how long their syncs took. Cancelling does not stop them.

        Steps may hold a lock across a sync. Calls that share one need the same `key`, and must not be in the
        pool together: the one that waits could occupy the thread that the other needs.
        """
        loop = asyncio.get_running_loop()
        self._keys.add(key)
        self._stepping.add(call := _Call(steps, key, loop.create_future()))
        self._timer = self._timer or loop.call_later(_PAUSE_SECONDS, self._run_batch)
        return await call.result

    async def call(self, work: Callable[[], None]) -> None:
        """For work that needs no sync."""

        def steps() -> disk.Steps:
            work()
            yield from ()

        await self(steps(), object())

    def _run_batch(self) -> None:
        self._syncing.adjust_limit()
        self._cpu_seconds.clear()
        filled_a_core = self._wait_for(self._stepping.start_threads())
        # If the steps fill a core, more threads cannot make them faster.
        self._stepping.adjust_limit(may_grow=not filled_a_core)
        self._syncing.start_threads()
        self._deliver()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_PAUSE_SECONDS, self._run_batch) if self._keys else None

    def _wait_for(self, threads: list[Future[None]]) -> bool:
        """Blocks the event loop while the threads work. Returns whether they kept a core busy."""
        began = time.monotonic()
        while threads and wait(threads, _WAIT_SECONDS).not_done:
            waited = time.monotonic() - began
            if sum(self._cpu_seconds.copy()) < _BUSY * waited:
                return False
            if waited > _LONGEST_WAIT_SECONDS:
                break
        return bool(threads)

    def _step(self, call: _Call) -> None:
        began = time.thread_time()
        try:
            call.fd = call.steps.throw(call.error) if call.error else next(call.steps)
            self._syncing.add(call)
        except StopIteration:
            self._done.append(call)
        except Exception as error:
            call.error = error
            self._done.append(call)
        self._cpu_seconds.append(time.thread_time() - began)

    def _sync(self, call: _Call) -> None:
        began = time.monotonic()
        try:
            disk.sync_data(call.fd)
        except Exception as error:
            call.error = error
        call.sync_seconds += time.monotonic() - began
        self._stepping.add(call)

    def _deliver(self) -> None:
        while self._done:
            call = self._done.popleft()
            self._keys.remove(call.key)
            if call.result.cancelled():
                continue
            if call.error:
                call.result.set_exception(call.error)
            else:
                call.result.set_result(call.sync_seconds)
