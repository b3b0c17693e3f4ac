"""Batches save threads, but one call that fails or hangs must not affect the others."""

import asyncio
import errno
import threading
import time

import pytest

from jobscribe.archive.batch_pool import BatchPool
from jobscribe.record import disk
from tests.stack import PATIENCE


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


@pytest.mark.parametrize("where", ["step", "sync"])
async def test_calls_that_hang_hold_up_no_other(where, monkeypatch):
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


async def test_the_event_loop_goes_on_beside_a_step_that_needs_it():
    pool, answered, loop = BatchPool(1), threading.Event(), asyncio.get_running_loop()

    def work():
        loop.call_soon_threadsafe(answered.set)
        while not answered.is_set():
            sum(range(1000))

    await asyncio.wait_for(pool.call(work), PATIENCE)
    assert answered.is_set()
