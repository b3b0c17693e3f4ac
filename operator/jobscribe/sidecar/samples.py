"""Sends an attempt's samples of CPU, memory and bytes printed to the archive."""

import contextlib
import math
import random
import time

from jobscribe.spool.samples import SampleRing
from jobscribe.wire.channel import Channel, FrameKind
from jobscribe.wire.data import LONG_LINGER

# This many samples fit within MAX_MESSAGE.
_SAMPLES_PER_FRAME = 500
# A busy archive asks for a longer linger (the pause between sends), so it gets samples less often too.
_LINGERS_PER_POLL = 30
_LONGEST_PAUSE_SECONDS = 120


class SampleSender:
    def __init__(self, ring: SampleRing, channel: Channel) -> None:
        self._ring, self._channel = ring, channel
        self._polled_at = -math.inf

    async def send(self, *, linger: float, last: bool) -> None:
        pause = min(linger * _LINGERS_PER_POLL, _LONGEST_PAUSE_SECONDS)
        if math.isinf(self._polled_at) and linger >= LONG_LINGER:
            # Pods that start or reconnect together would otherwise all send samples with their first output.
            self._polled_at = time.monotonic() - random.uniform(0, pause)
        if not last and time.monotonic() < self._polled_at + pause:
            return
        self._polled_at = time.monotonic()
        samples = self._ring.take()
        for first in range(0, len(samples), _SAMPLES_PER_FRAME):
            # If the connection is broken, the receiving task reports it, with the archive's error message.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                await self._channel.send(
                    FrameKind.SAMPLES, samples=samples[first : first + _SAMPLES_PER_FRAME]
                )
