"""A worker's tap and sidecar as the archive sees them, light enough for 10,000 to share a process.

It speaks through the product's wire module. Like a sidecar it leaves `linger` between frames, waits for an
acknowledgement only if that is long, and reconnects with back-off. Like a tap it starts a block, and so an
index entry, ten times a second, and has a sample for every five.
"""

import asyncio
import contextlib
import random
import time
from bisect import bisect_left
from dataclasses import asdict
from itertools import accumulate

from benchmarks.archive import LOOPBACK, Archive
from benchmarks.workload import WrongOutput
from jobscribe.common.blocks import Block, Piece, Stream
from jobscribe.common.ending import Ending, EndingKind
from jobscribe.sidecar.samples import SampleSender
from jobscribe.spool.samples import RawSample
from jobscribe.wire import data
from jobscribe.wire.channel import Channel, FrameKind, Message
from jobscribe.wire.handshake import Request, run_scope, send_hello

_BLOCKS_PER_SECOND = 10
_SAMPLE_NS = 5 * 10**9
# A tap wakes its sidecar this often in steady output.
_TAP_SECONDS = 0.58
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.05, 2.0


class _Ring:
    """Stands in for the tap's."""

    def __init__(self) -> None:
        self._next_ns = time.time_ns()

    def take(self) -> list[RawSample]:
        times = range(self._next_ns, time.time_ns(), _SAMPLE_NS)
        self._next_ns += len(times) * _SAMPLE_NS
        return [(time_ns, 10**6, 1 << 30, 1 << 20) for time_ns in times]


class Script:
    """What all workers print. Worker N starts at line N, so no two logs are the same."""

    def __init__(self, lines: list[bytes], rate: int) -> None:
        self.rate, self.text = rate, b"".join(lines)
        self.starts = [0, *accumulate(map(len, lines))]


class Sender:
    """The clock alone says what is printed, so a worker that is delayed shows as backlog."""

    def __init__(self, archive: Archive, worker: int, script: Script) -> None:
        self._archive, self.worker, self._script = archive, worker, script
        self.connections = 0
        # The longest that a line has waited for its acknowledgement. The caller may reset it.
        self.longest_wait = 0.0
        self._began = self._ended = float("inf")
        self._linger, self._retry_seconds = 0.0, _FIRST_RETRY_SECONDS
        self._safe_lines = self._printed_when_connected = 0
        self._has_ended, self._acknowledged = asyncio.Event(), asyncio.Event()

    def begin(self, *, after: float) -> None:
        self._began = time.monotonic() + after

    def end(self) -> None:
        self._ended = time.monotonic()
        self._has_ended.set()
        self._acknowledged.set()

    def printed(self) -> bytes:
        starts = self._script.starts
        return self._script.text[starts[self.worker] : starts[self.worker + self._printed_lines()]]

    def backlog_seconds(self) -> float:
        """The age of the oldest line that is not yet synced, while the worker prints."""
        return max(0, time.monotonic() - self._began - self._safe_lines / self._script.rate)

    @property
    def has_caught_up(self) -> bool:
        """Whether all that was printed before the current connection is synced."""
        return self._safe_lines >= self._printed_when_connected

    async def ship(self, begun: asyncio.Event, handshakes: asyncio.Semaphore) -> None:
        """Gets a permit, waits for `begun`, and returns once the attempt is sealed."""
        while True:
            with contextlib.suppress(OSError), contextlib.ExitStack() as connection:
                async with handshakes:
                    channel = await Channel.connect(LOOPBACK, self._archive.port)
                    connection.callback(channel.close)
                    await self._say_hello(channel)
                if await self._is_welcome(channel):
                    await begun.wait()
                    return await self._converse(channel)
            await asyncio.sleep(self._retry_seconds * random.uniform(0.5, 1))
            self._retry_seconds = min(2 * self._retry_seconds, _LONGEST_RETRY_SECONDS)

    def _printed_lines(self) -> int:
        seconds = min(time.monotonic(), self._ended) - self._began
        return int(seconds * self._script.rate) + 1 if seconds >= 0 else 0

    async def _say_hello(self, channel: Channel) -> None:
        job, run, pod = (
            self._archive.paths.job,
            self._archive.paths.run,
            f"{self._archive.job.name}-0-{self.worker}",
        )
        start_id, first = f"0.{self.worker:016x}", not self.connections
        request = Request(job, run, self.worker, pod, pod, "node", start_id, first, time.time_ns())
        await send_hello(channel, run_scope(job, run), self._archive.token, request=asdict(request))

    async def _is_welcome(self, channel: Channel) -> bool:
        kind, answer = await channel.receive(FrameKind.WELCOME, FrameKind.WAIT)
        if kind is FrameKind.WELCOME:
            self.connections += 1
            self._printed_when_connected = self._printed_lines()
            self._take_ack(answer)
        return kind is FrameKind.WELCOME

    async def _converse(self, channel: Channel) -> None:
        sending = asyncio.create_task(self._send(channel))
        try:
            while (frame := await channel.receive(FrameKind.ACK, FrameKind.SEALED))[0] is FrameKind.ACK:
                self._retry_seconds = _FIRST_RETRY_SECONDS
                self._take_ack(frame[1])
        finally:
            sending.cancel()
            # The receiving side reports a dead connection.
            with contextlib.suppress(asyncio.CancelledError, OSError):
                await sending

    def _take_ack(self, ack: Message) -> None:
        self._linger, starts = ack["linger"], self._script.starts
        lines = bisect_left(starts, starts[self.worker] + ack["stdout"]) - self.worker
        if lines < self._safe_lines:
            raise WrongOutput(f"The archive has lost lines of worker {self.worker} that it acknowledged.")
        if lines > self._safe_lines:
            self.longest_wait = max(self.longest_wait, self.backlog_seconds())
            self._safe_lines = lines
            self._acknowledged.set()

    async def _send(self, channel: Channel) -> None:
        await asyncio.sleep(self._began - time.monotonic())
        sent, samples = self._safe_lines, SampleSender(_Ring(), channel)
        after_quiet = True
        while True:
            last, printed = self._has_ended.is_set(), self._printed_lines()
            for batch in data.batches(self._pieces(sent, printed)):
                await channel.send_frame(FrameKind.DATA, data.encode(batch, urgent=False))
            sent = printed
            await samples.send(linger=self._linger, last=last)
            if last:
                break
            await self._pause(sent, after_quiet=after_quiet)
            after_quiet = False
        ending = Ending(EndingKind.EXITED, time.time_ns(), exit_code=0, stdout=len(self.printed()))
        await channel.send(FrameKind.END, **asdict(ending))

    async def _pause(self, sent: int, *, after_quiet: bool) -> None:
        """Follows the sidecar's Pacer."""
        began = time.monotonic()
        while self._linger >= data.LONG_LINGER and self._safe_lines < sent and not self._has_ended.is_set():
            self._acknowledged.clear()
            await self._acknowledged.wait()
        share = random.uniform(0.05, 1) if after_quiet and self._linger >= data.LONG_LINGER else 1
        left = began + max(self._linger * share, _TAP_SECONDS) - time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(left):
                await self._has_ended.wait()

    def _pieces(self, first: int, stop: int) -> list[Piece]:
        rate, text = self._script.rate, self._script.text
        step, base = rate // _BLOCKS_PER_SECOND, self._script.starts[self.worker]
        began_ns = time.time_ns() - int((time.monotonic() - self._began) * 1e9)
        lines = [first, *range(first - first % step + step, stop, step), stop] if first < stop else []
        starts = [self._script.starts[self.worker + line] for line in lines]
        return [
            (
                Block(Stream.STDOUT, start - base, end - start, began_ns + line * 10**9 // rate),
                text[start:end],
            )
            for line, start, end in zip(lines, starts, starts[1:], strict=False)
        ]
