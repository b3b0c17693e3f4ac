"""Passes a tap's wake-ups on, no more often than the archive allows.

The tap itself spaces out the wake-ups for steady output. This uses callbacks, since each further turn of the
event loop would add to the cost of every batch.
"""

import asyncio
import random
from collections.abc import Callable

from jobscribe.spool.start import TapStart, Wakeup
from jobscribe.wire.data import LONG_LINGER

# Even in a flood, this pause makes the frames large.
_URGENT_PAUSE_SECONDS = 0.01
# An archive that has no space may keep output in memory, and never acknowledge it.
_LONGEST_ACK_WAIT = 60.0


class Pacer:
    def __init__(self, start: TapStart, on_output: Callable[[], None], terminating: asyncio.Event) -> None:
        self._start, self._on_output, self._terminating = start, on_output, terminating
        # The minimum number of seconds between two sends. The archive raises it when it has many sidecars.
        self.linger = 0.0
        self._unacknowledged = self._waits_for_ack = False
        self._passed_on_at = -float("inf")
        # The current pause, as a fraction of a long linger.
        self._share = 1.0
        self._timer: asyncio.TimerHandle | None = None
        self._listening = False
        self._tap_died = asyncio.Event()

    async def run(self) -> None:
        """Returns once the tap has died."""
        try:
            self._pass_on(after_quiet=True)
            # A pipe that had no writer when it was opened never becomes readable.
            if self._start.tap_alive():
                await self._tap_died.wait()
        finally:
            self._waits_for_ack = False
            self._cancel_timer()
            self._stop_listening()

    def note_unacknowledged(self, unacknowledged: bool) -> None:
        """Says whether the archive has yet to acknowledge something that was sent."""
        self._unacknowledged = unacknowledged
        if self._waits_for_ack and not unacknowledged:
            self._schedule(urgent=False)

    def _on_wakeup(self) -> None:
        if (wakeup := self._start.take_wakeups()) is Wakeup.TAP_DIED:
            self._tap_died.set()
        else:
            self._schedule(urgent=wakeup is Wakeup.URGENT)

    def _schedule(self, *, urgent: bool) -> None:
        loop, pause = asyncio.get_running_loop(), self.linger
        was_held_up = self._waits_for_ack
        self._waits_for_ack = self._unacknowledged and pause >= LONG_LINGER and not urgent
        if urgent:
            pause = min(pause, _URGENT_PAUSE_SECONDS)
        elif self._waits_for_ack:
            pause = max(pause, _LONGEST_ACK_WAIT)
        elif self._terminating.is_set():
            # The node may be about to go.
            pause = min(pause, LONG_LINGER)
        elif pause >= LONG_LINGER:
            pause *= self._share
        if loop.time() >= (due := self._passed_on_at + pause):
            # A late ACK is no quiet spell. A shorter pause would add to the load that made it late.
            self._pass_on(after_quiet=not was_held_up and loop.time() > due + LONG_LINGER)
            return
        self._cancel_timer()
        self._timer = loop.call_at(due, self._pass_on)
        # During a longer pause, listen for the tap's exit and for urgent output.
        if pause <= _URGENT_PAUSE_SECONDS:
            self._stop_listening()

    def _pass_on(self, *, after_quiet: bool = False) -> None:
        loop = asyncio.get_running_loop()
        self._cancel_timer()
        self._passed_on_at, self._waits_for_ack = loop.time(), False
        # Workers that begin to print together would otherwise go on sending together.
        self._share = random.uniform(0.05, 1) if after_quiet else 1
        self._on_output()
        if not self._listening:
            loop.add_reader(self._start.wake, self._on_wakeup)
            self._listening = True

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _stop_listening(self) -> None:
        asyncio.get_running_loop().remove_reader(self._start.wake)
        self._listening = False
