"""Stores many small frames in batches: first one thread takes each up to its next sync, then many sync.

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
# The loop waits a little at a time, and only while the work uses this share of a core: not for a slow volume.
_WAIT_SECONDS, _BUSY = 0.01, 0.4
_LONGEST_WAIT_SECONDS = 0.25
# Threads are added once a call waits this long for one.
_LATE_SECONDS = 0.06
_GROW, _SHRINK = 1.5, 0.97


@dataclass(slots=True)
class _Call:
    steps: disk.Steps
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
        self.running: list[Future[None]] = []

    def add(self, call: _Call) -> None:
        call.queued_at = time.monotonic()
        self._queue.append(call)

    def start_threads(self) -> None:
        self.running = [thread for thread in self.running if not thread.done()]
        for _ in range(min(int(self._limit) - len(self.running), len(self._queue))):
            self.running.append(self._threads.submit(self._empty_queue))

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
        """Takes the steps in threads, and returns how long their syncs took. It must not be cancelled.

        Steps may hold a lock across a sync. Calls that share one need the same `key`, and must not be in the
        pool together: the one that waits could occupy the thread that the other needs.
        """
        loop = asyncio.get_running_loop()
        self._keys.add(key)
        self._stepping.add(call := _Call(steps, loop.create_future()))
        self._timer = self._timer or loop.call_later(_PAUSE_SECONDS, self._run_batch)
        try:
            return await call.result
        finally:
            self._keys.remove(key)

    async def call(self, work: Callable[[], None]) -> None:
        """For work that needs no sync."""

        def steps() -> disk.Steps:
            work()
            yield from ()

        await self(steps(), work)

    def _run_batch(self) -> None:
        self._syncing.adjust_limit()
        self._stepping.start_threads()
        # If the work fills a core, more threads would only add to it.
        self._stepping.adjust_limit(may_grow=not self._wait_for_steps())
        self._syncing.start_threads()
        self._timer = None
        if len(self._keys) > self._deliver():
            self._timer = asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._run_batch)

    def _wait_for_steps(self) -> bool:
        """Returns whether they kept a core busy."""
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while (began := time.monotonic()) < deadline:
            self._cpu_seconds.clear()
            if not wait(self._stepping.running, _WAIT_SECONDS).not_done:
                break
            if sum(self._cpu_seconds.copy()) < _BUSY * (time.monotonic() - began):
                return False
        return True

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

    def _deliver(self) -> int:
        count = len(self._done)
        for _ in range(count):
            call = self._done.popleft()
            if call.result.cancelled():
                continue
            if call.error:
                call.result.set_exception(call.error)
            else:
                call.result.set_result(call.sync_seconds)
        return count
