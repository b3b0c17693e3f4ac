"""Writes, syncs and acknowledges the stdout and stderr that one connection brings."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from jobscribe.archive import metrics
from jobscribe.archive.free_space import Amount, NoSpaceError
from jobscribe.archive.ingest.acknowledger import Acknowledger
from jobscribe.archive.ingest.rate_limits import SMALL_FRAME, RateLimits
from jobscribe.archive.ingest.tail_buffer import TailBuffer, pieces_of
from jobscribe.archive.ingest.volume_guard import VolumeGuard
from jobscribe.archive.run import OpenRun
from jobscribe.archive.threads import committing, rotating, syncing, writing
from jobscribe.record import disk
from jobscribe.record.index import ENTRY_SIZE
from jobscribe.record.model import Attempt
from jobscribe.record.writer import LogWriter, Position
from jobscribe.wire import data
from jobscribe.wire.channel import Channel

# Syncing early keeps the disk busy during a burst. Otherwise each rotation waits for a large sync.
_SYNC_AFTER_BYTES = 8 << 20
# The least space that a file uses.
_PAGE = 4096


class OutputReceiver:
    def __init__(
        self,
        channel: Channel,
        run: OpenRun,
        attempt: Attempt,
        writer: LogWriter,
        limits: RateLimits,
        volume: VolumeGuard,
    ) -> None:
        self._channel, self._run, self._attempt, self._writer = channel, run, attempt, writer
        self._limits, self._volume = limits, volume
        self._acks = Acknowledger(channel, self.ack_fields)
        # How to acknowledge the frame that was just synced.
        self._ack_due: Callable[[], Awaitable[None]] | None = None
        self._tail = TailBuffer()
        self._unsynced = 0
        self._committed_at = -math.inf
        # It runs only while output waits for a later sync.
        self._committer: asyncio.Task[None] | None = None
        self._uncommitted = self._stopping = False
        # A future, since an Event takes five times the memory.
        self._urgent: asyncio.Future[None] = asyncio.Future()

    async def acknowledge(self) -> bool:
        """Acknowledges the frames that were synced as they came. Returns whether there were any."""
        send, self._ack_due = self._ack_due, None
        if send:
            await send()
        return send is not None

    async def close(self) -> None:
        """Syncs what has been written."""
        # Asked to stop, never cancelled: it may be in the middle of storing the ledger.
        self._stopping = True
        self._hurry()
        try:
            if self._committer:
                await self._committer
        finally:
            await self._acks.close()

    async def receive(self, frame: bytearray) -> None:
        run, attempt = self._run, self._attempt
        urgent, blocks, start = data.decode(frame)
        run.stack_watch.note_output(attempt.worker)
        if not self._tail and not run.skips_output:
            try:
                await self._append(blocks, frame, start, urgent=urgent)
                run.note_refusal(attempt, None)
                return
            except NoSpaceError as refusal:
                run.note_refusal(attempt, refusal)
                if run.waits_for_space:
                    self._volume.error = refusal
                    raise
        self._tail.add(pieces_of(blocks, frame, start))
        if urgent:
            # The program may need space in its spool before it can end.
            await self._mark_gaps()

    async def _mark_gaps(self) -> None:
        if gaps := self._tail.take_gaps():
            self._run.ledger.annotate(self._attempt, no_room=True)
            await self._append(data.PackedBlocks.of(gaps), b"", 0, urgent=True, budgeted=False)

    async def store_tail(self) -> None:
        if not self._tail:
            return
        if not await syncing(self._run.space.last_lines_fit, self._tail.size):
            self._tail.add([], keep=0)
        await self._mark_gaps()
        blocks, kept = self._tail.take_kept()
        await self._append(data.PackedBlocks.of(blocks), kept, 0, urgent=True, budgeted=False)

    async def _append(
        self,
        blocks: data.PackedBlocks,
        payload: bytes | bytearray,
        start: int,
        *,
        urgent: bool,
        budgeted: bool = True,
    ) -> None:
        space, account, size = self._run.space, self._run.paths, len(payload) - start
        writer, attempt = self._writer, self._attempt

        def append() -> None:
            new_files = writer.files_needed(size)
            wanted = Amount(size + len(blocks) * ENTRY_SIZE + new_files * _PAGE, new_files)
            with space.charging(account, wanted) if budgeted else contextlib.nullcontext():
                writer.append(attempt.attempt, blocks, payload, start)
            # A run with maxFiles may write for ever, without using more space.
            removed_bytes, removed_files = writer.take_removed()
            if removed_files:
                space.refund(account, Amount(removed_bytes + removed_files * _PAGE, removed_files))

        def append_and_commit() -> None:
            append()
            _commit_timed(writer)

        def in_steps() -> disk.Steps:
            append()
            yield from writer.commit_steps()

        before = self._position()
        if at_once := self._commits_at_once(size):
            self._committed_at = time.monotonic()
        work = append_and_commit if at_once else append
        if writer.may_rotate(size + blocks.longest_line):
            async with self._limits.rotation_slot(self._run.paths):
                await self._volume.run(rotating(work))
        elif self._limits.is_for_a_batch(size) and writer not in self._limits.batches:
            metrics.SYNC_SECONDS.observe(await self._volume.run(self._limits.batches(in_steps(), writer)))
        else:
            await self._volume.run((committing if at_once else writing)(work))
        metrics.WRITTEN.inc(size)
        if blocks.lost:
            metrics.DROPPED.inc(blocks.lost)
        if at_once:
            await self._note_commit(before)
            # With many senders, each waits for its ACK before it sends again.
            awaited = urgent or self._limits.has_many_senders
            self._ack_due = self._acks.send if awaited else self._acks.send_soon
            return
        self._uncommitted = True
        self._unsynced += len(payload)
        if urgent or self._unsynced > _SYNC_AFTER_BYTES:
            self._hurry()
        if not self._committer:
            self._committer = asyncio.create_task(self._commit_later())

    def _hurry(self) -> None:
        if not self._urgent.done():
            self._urgent.set_result(None)

    def _commits_at_once(self, size: int) -> bool:
        """Everyday output is written and synced in one step, which is cheapest. A flood overlaps the two."""
        if self._limits.must_close_logs or self._limits.is_for_a_batch(size):
            return True
        due = time.monotonic() >= self._committed_at + self._limits.commit_seconds
        # Without a free thread, the write would wait for other logs' syncs.
        return due and size <= SMALL_FRAME and not self._committer and committing.has_free_thread

    async def _commit_later(self) -> None:
        """Syncs and acknowledges output. A last sync keeps what arrived if the sidecar never returns."""
        try:
            while self._uncommitted:
                pause = self._committed_at + self._limits.commit_seconds - time.monotonic()
                if pause > 0 and not self._stopping:
                    await asyncio.wait([self._urgent], timeout=pause)
                self._urgent = asyncio.Future()
                self._uncommitted, self._unsynced, last = False, 0, self._stopping
                before = self._position()
                await self._volume.run(committing(_commit_timed, self._writer))
                self._committed_at = time.monotonic()
                await self._note_commit(before)
                if not last:
                    await self._acks.send()
        except OSError:
            # The task stays in place, so that the session learns of the error as it ends.
            self._channel.stop_receiving()
            raise
        self._committer = None

    async def _note_commit(self, before: Position) -> None:
        position = self._position()
        if position != before:
            self._run.note_write(self._attempt.worker, None)
        attempt = self._run.ledger.attempt(*self._attempt.key)
        # Only at each doubling, or a long run of drops would flood attempts.jsonl. The seal has the total.
        if position.lost > 2 * attempt.dropped_bytes or (attempt.abandoned and position != before):
            self._run.ledger.note_sizes(attempt, position)
            await self._volume.store_ledger()

    def ack_fields(self) -> dict[str, Any]:
        position, linger = self._position(), self._limits.linger_seconds
        # A sidecar without TLS is from release 0.1.0, and cannot cut its pause short when its program ends.
        if self._channel.transport.encrypted:
            linger *= self._limits.linger_factor
        return {"stdout": position.stdout, "stderr": position.stderr, "linger": linger}

    def _position(self) -> Position:
        return self._writer.position(self._attempt.attempt)


def _commit_timed(writer: LogWriter) -> None:
    began = time.monotonic()
    writer.commit()
    metrics.SYNC_SECONDS.observe(time.monotonic() - began)
