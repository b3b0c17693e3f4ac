"""An archive may ask for a long pause between sends. That must hold up neither an ending nor a flood."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from types import SimpleNamespace

import pytest

from jobscribe.sidecar.pacer import Pacer
from jobscribe.spool.config import PACKAGED_TAP
from jobscribe.wire.data import LONG_LINGER
from tests.stack import MIB, PATIENCE
from tests.tap.tapped import Tapped, Taps
from tests.waiting import wait_for_async

HOUR = 3600


@pytest.fixture
def cat(tmp_path: Path) -> Iterator[Tapped]:
    with Taps(PACKAGED_TAP, tmp_path) as taps:
        yield taps.run(["cat"], config={"spool_size": MIB})


@contextlib.asynccontextmanager
async def pacing(
    cat: Tapped, linger: float, *, terminating: bool = False
) -> AsyncIterator[tuple[asyncio.Task[None], asyncio.Queue[float]]]:
    """Gives the pacer's task, and the times at which it reports output."""
    times: asyncio.Queue[float] = asyncio.Queue()
    termination = asyncio.Event()
    if terminating:
        termination.set()
    pacer = Pacer(cat.start, lambda: times.put_nowait(asyncio.get_running_loop().time()), termination)
    pacer.linger = linger
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as tasks:
        yield (running := tasks.create_task(pacer.run())), times
        running.cancel()


async def test_ordinary_output_waits_for_the_pause(cat: Tapped) -> None:
    began = asyncio.get_running_loop().time()
    async with pacing(cat, 0.3) as (_, times):
        await times.get()
        os.write(cat.process.stdin.fileno(), b"step\n")

        assert await times.get() - began > 0.29


async def test_a_terminating_pod_pauses_only_briefly(cat: Tapped) -> None:
    async with pacing(cat, HOUR, terminating=True) as (running, times):
        await times.get()
        os.write(cat.process.stdin.fileno(), b"saving\n")

        await times.get()
        assert not running.done()


async def test_a_long_pause_lasts_until_the_acknowledgement(cat: Tapped) -> None:
    loop, passed_on = asyncio.get_running_loop(), asyncio.Event()
    pacer = Pacer(cat.start, passed_on.set, asyncio.Event())
    pacer.linger = LONG_LINGER
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as tasks:
        running = tasks.create_task(pacer.run())
        await passed_on.wait()
        passed_on.clear()
        pacer.note_unacknowledged(True)
        os.write(cat.process.stdin.fileno(), b"step\n")
        acknowledged_at = loop.time() + 1.5 * LONG_LINGER
        loop.call_at(acknowledged_at, pacer.note_unacknowledged, False)

        await passed_on.wait()
        assert loop.time() > acknowledged_at - 0.01
        running.cancel()


async def test_a_late_acknowledgement_does_not_shorten_the_next_pause(
    cat: Tapped, monkeypatch: pytest.MonkeyPatch
) -> None:
    # The first pause, which follows a quiet spell, is then over at once.
    monkeypatch.setattr("jobscribe.sidecar.pacer.random", SimpleNamespace(uniform=lambda *_: 0))
    loop, times = asyncio.get_running_loop(), asyncio.Queue()
    pacer = Pacer(cat.start, lambda: times.put_nowait(loop.time()), asyncio.Event())
    pacer.linger = LONG_LINGER
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as tasks:
        running = tasks.create_task(pacer.run())
        await times.get()
        pacer.note_unacknowledged(True)
        os.write(cat.process.stdin.fileno(), b"step\n")
        await wait_for_async(lambda: pacer._waits_for_ack)
        loop.call_later(1.5 * LONG_LINGER, pacer.note_unacknowledged, False)
        second = await times.get()
        os.write(cat.process.stdin.fileno(), b"step\n")

        assert await times.get() - second > 0.9 * LONG_LINGER
        running.cancel()


async def test_a_flood_cuts_the_pause_short(cat: Tapped) -> None:
    async with pacing(cat, HOUR) as (running, times):
        await times.get()
        os.write(cat.process.stdin.fileno(), b"step\n")
        await asyncio.to_thread(cat.wait_for, b"step\n")
        assert times.empty()
        os.write(cat.process.stdin.fileno(), bytes(MIB // 8))

        await times.get()
        assert not running.done()


async def test_the_exit_cuts_the_pause_short(cat: Tapped) -> None:
    async with pacing(cat, HOUR) as (running, times):
        await times.get()
        os.write(cat.process.stdin.fileno(), b"last\n")
        cat.process.stdin.close()

        await running
    assert cat.ending().exit_code == 0
