"""Batches save threads, but one call that fails or hangs must not affect the others."""

import asyncio
import errno
import tempfile
import threading
import time

import pytest

from jobscribe.archive.batch_pool import BatchPool
from jobscribe.record import disk
from tests.stack import PATIENCE
from tests.waiting import wait_for_async


async def test_each_caller_gets_its_own_error():
    pool, ran = BatchPool(4), []

    def work(number):
        ran.append(number)
        if number % 3 == 0:
            raise OSError(number)

    calls = (pool.call(lambda n=n: work(n)) for n in range(100))
    results = await asyncio.gather(*calls, return_exceptions=True)

    assert sorted(ran) == list(range(100))
    assert [each and each.args[0] for each in results] == [None if n % 3 else n for n in range(100)]


async def test_a_step_follows_its_sync_and_learns_if_that_failed(monkeypatch):
    pool, synced, failed = BatchPool(4), set(), []

    def sync(fd):
        time.sleep(0.002)
        if fd % 5 == 0:
            raise OSError(errno.EIO, "failed")
        synced.add(fd)

    def steps(number):
        try:
            for fd in (2 * number, 2 * number + 1):
                yield fd
                assert fd in synced
        except OSError:
            failed.append(number)
            raise

    monkeypatch.setattr(disk, "sync_data", sync)
    results = await asyncio.gather(*(pool(steps(n), n) for n in range(50)), return_exceptions=True)

    assert sorted(failed) == [n for n in range(50) if n % 5 in (0, 2)]
    assert [n for n, each in enumerate(results) if isinstance(each, OSError)] == sorted(failed)
    assert all(results[n] >= 0.004 for n in range(50) if n not in failed)
    assert not any(n in pool for n in range(50))


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "with a busy core"])
@pytest.mark.parametrize("where", ["step", "sync"])
async def test_calls_that_hang_hold_up_no_other(where, busy, monkeypatch):
    if busy:
        monkeypatch.setattr(time, "thread_time", time.monotonic)
    pool, released = BatchPool(8), threading.Event()
    monkeypatch.setattr(disk, "sync_data", lambda hangs: hangs and released.wait())

    def steps(hangs):
        if hangs and where == "step":
            released.wait()
        yield hangs

    hanging = [asyncio.create_task(pool(steps(True), n)) for n in range(5)]
    await asyncio.sleep(0)
    try:
        await asyncio.wait_for(pool(steps(False), "other"), PATIENCE)
        assert not any(each.done() for each in hanging)
        assert 0 in pool
    finally:
        released.set()
    await asyncio.gather(*hanging)


async def test_the_event_loop_goes_on_while_busy_steps_keep_coming():
    pool, answered, loop = BatchPool(1), threading.Event(), asyncio.get_running_loop()
    unanswered = []

    def work():
        loop.call_soon_threadsafe(answered.set)
        until = time.thread_time() + 0.001
        while time.thread_time() < until and not answered.is_set():
            pass
        unanswered.append(not answered.is_set())

    # Ten seconds of work, unless the loop answers.
    await asyncio.gather(*(pool.call(work) for _ in range(10_000)))

    assert not unanswered[-1]


async def test_a_cancelled_call_still_takes_its_steps():
    pool, lock = BatchPool(1), threading.Lock()

    def steps(file):
        with lock:
            yield file.fileno()

    with tempfile.TemporaryFile() as file:
        call = asyncio.create_task(pool(steps(file), "log"))
        await wait_for_async(lambda: lock.locked() or call.done(), interval=0)
        call.cancel()

        await wait_for_async(lambda: "log" not in pool)
    assert not lock.locked()


async def test_calls_go_on_after_a_thread_could_not_start(monkeypatch):
    start, refusals = threading.Thread.start, [RuntimeError("can't start new thread")]

    def start_or_refuse(thread):
        if refusals:
            raise refusals.pop()
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)

    await asyncio.wait_for(BatchPool(2).call(lambda: None), PATIENCE)
    assert not refusals
