"""Keeps the archive's work and memory bounded, however many sidecars it has and however fast they send."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Hashable
from functools import partial
from weakref import WeakValueDictionary

from jobscribe.archive.batch_pool import BatchPool
from jobscribe.wire.data import LONG_LINGER

# Every connection may hold one frame of this size.
_TINY_FRAME = 2 << 10
# A frame up to this size is everyday output, or what a short outage has left. A larger one is from a flood.
SMALL_FRAME = 64 << 10
_SMALL_FRAMES_AT_ONCE, _SMALL_FRAMES_PER_RUN = 640, 320
_LARGE_FRAMES_AT_ONCE = 48
_SLOTS_PER_RUN = 16
_FRAMES_PER_SECOND = 240
# Leaves time to sync a line within 15 s.
_LONGEST_LINGER = 13.0
# While a wave of sidecars reconnects, as after a restart, those that are back must leave time for the rest.
_WAVE, _WAVE_GAP_SECONDS, _SLOWER_IN_WAVE = 1000, 2, 3
# A log file is open while it has unsynced bytes. This bounds how many are.
MAX_UNSYNCED_LOGS = 2048
# A commit takes two syncs. At 20 ms each, 10,000 workers keep about half of these threads busy.
_BATCH_THREADS = 96


class FrameSlot:
    """One frame's claim on the archive's memory."""

    __slots__ = ("_held", "_slots_for", "is_small")

    def __init__(self, slots_for: Callable[[int], list[asyncio.Semaphore]]) -> None:
        self._slots_for = slots_for
        self._held: list[asyncio.Semaphore] = []
        # Whether this is a slot for a small frame.
        self.is_small = False

    async def take(self, length: int) -> None:
        """Waits for room for a frame of this length, in place of any earlier claim."""
        self.close()
        for semaphore in self._slots_for(length):
            await semaphore.acquire()
            self._held.append(semaphore)
        self.is_small = _TINY_FRAME < length <= SMALL_FRAME

    @property
    def is_in_demand(self) -> bool:
        """Whether the next frame would have to wait for a slot."""
        return any(map(asyncio.Semaphore.locked, self._held))

    def close(self) -> None:
        while self._held:
            self._held.pop().release()


class RateLimits:
    def __init__(self) -> None:
        self.senders = 0
        self.batches = BatchPool(_BATCH_THREADS)
        self._reconnections, self._reconnected_at = 0, -math.inf
        # First come, first served, and each sender has one frame at a time, so none can starve the rest.
        self._large_frames = asyncio.Semaphore(_LARGE_FRAMES_AT_ONCE)
        self._small_frames = asyncio.Semaphore(_SMALL_FRAMES_AT_ONCE)
        # Each run gets only a share, so a job of many workers cannot starve other jobs either.
        self._shares: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    @property
    def linger_seconds(self) -> float:
        """The minimum time between a sidecar's frames. Up to 3,120 sidecars together send 240 a second."""
        return min(_LONGEST_LINGER, max(0.01, self.senders / _FRAMES_PER_SECOND))

    @property
    def linger_factor(self) -> int:
        """By how much to lengthen the linger for now."""
        in_wave = self._reconnections > _WAVE and time.monotonic() < self._reconnected_at + _WAVE_GAP_SECONDS
        return _SLOWER_IN_WAVE if in_wave else 1

    @property
    def commit_seconds(self) -> float:
        """The minimum time between a log's syncs. Waiting risks nothing: the spool still has the bytes.

        It is below the linger, so that a sidecar's next frame can be written and synced in one step.
        """
        return max(0.2, 0.8 * self.linger_seconds)

    @property
    def must_close_logs(self) -> bool:
        """Whether each frame must be synced as it is written, so that its log file can be closed."""
        return self.senders > MAX_UNSYNCED_LOGS

    @property
    def has_many_senders(self) -> bool:
        return self.linger_seconds >= LONG_LINGER

    def is_for_a_batch(self, size: int) -> bool:
        return self.has_many_senders and size <= SMALL_FRAME

    def note_reconnection(self) -> None:
        """Called as a sidecar reconnects, and again once its first frame is stored."""
        now = time.monotonic()
        in_a_row = now < self._reconnected_at + _WAVE_GAP_SECONDS
        self._reconnections, self._reconnected_at = self._reconnections + 1 if in_a_row else 1, now

    def frame_slot(self, run: Hashable) -> contextlib.closing[FrameSlot]:
        return contextlib.closing(FrameSlot(partial(self._slots_for, run)))

    def _slots_for(self, run: Hashable, length: int) -> list[asyncio.Semaphore]:
        if length <= _TINY_FRAME:
            return []
        if length <= SMALL_FRAME:
            return [self._share(("small frames", run), _SMALL_FRAMES_PER_RUN), self._small_frames]
        return [self._share(("frames", run), _SLOTS_PER_RUN), self._large_frames]

    def rotation_slot(self, run: Hashable) -> asyncio.Semaphore:
        return self._share(("rotations", run), _SLOTS_PER_RUN)

    def _share(self, key: Hashable, size: int) -> asyncio.Semaphore:
        if not (share := self._shares.get(key)):
            share = self._shares[key] = asyncio.Semaphore(size)
        return share
