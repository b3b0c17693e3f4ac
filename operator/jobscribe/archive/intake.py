"""A sidecar's connection: one start's permit, its bytes and its seal."""

import asyncio
import base64
import contextlib
from collections.abc import Awaitable
from functools import partial
from typing import Any, TypeVar

from pydantic import TypeAdapter

from jobscribe.api.ledger import Refusal, Wait
from jobscribe.archive import debugger, metrics
from jobscribe.archive.file_intake import KINDS as FILE_KINDS
from jobscribe.archive.file_intake import FileIntake, Turns
from jobscribe.archive.last_lines import last_lines
from jobscribe.archive.pace import Pace
from jobscribe.archive.run import OpenRun
from jobscribe.archive.threads import rotating, syncing, writing
from jobscribe.ending import Ending
from jobscribe.record.model import Attempt, now
from jobscribe.record.writer import LogWriter
from jobscribe.wire import data, files
from jobscribe.wire.channel import MAX_MESSAGE, Channel, Kind, WireError, parse_message
from jobscribe.wire.handshake import Request

_ENDING = TypeAdapter(Ending)
# Keeps the disk busy during a burst. Otherwise it rests between commits, and each rotation waits for it.
_SYNC_AFTER_BYTES = 8 << 20

# What a sidecar may send beyond what the first archives took.
_FEATURES = ["samples", files.FEATURE]

_T = TypeVar("_T")


class Intake:
    def __init__(self, channel: Channel, run: OpenRun, request: Request, pace: Pace, turns: Turns) -> None:
        self._files = FileIntake(channel, run.paths, request, pace, turns)
        self._channel, self._run, self.request, self._pace = channel, run, request, pace
        self.leaving = False
        self._unsynced = 0
        self._uncommitted = asyncio.Event()
        self._urgent = asyncio.Event()
        self._finished = asyncio.Event()

    async def serve(self, *, after: "Intake | None") -> None:
        """`after` is a connection that the sidecar has given up on, but that still looks open from here."""
        try:
            if after:
                after._channel.hang_up()
                await after._finished.wait()
            await self._serve()
        finally:
            self._finished.set()

    async def _serve(self) -> None:
        run, worker = self._run, self.request.worker
        earlier = run.ledger.latest(worker)
        answer = run.ledger.request(self.request, now())
        if earlier and not earlier.abandoned and run.ledger.attempt(*earlier.key).abandoned:
            await run.measure(*earlier.key)
        await run.store()
        if isinstance(answer, Wait):
            await self._channel.send(Kind.WAIT, message=answer.what)
        elif isinstance(answer, Refusal):
            tail = base64.b64encode(await self._last_lines()).decode()
            await self._channel.send(Kind.REFUSED, message=answer.message, tail=tail)
        elif answer.sealed:
            await self._channel.send(Kind.REFUSED, message="This start's attempt is already sealed.", tail="")
        else:
            run.note_connection(answer, connected=True)
            try:
                async with contextlib.AsyncExitStack() as stack:
                    opening = stack.enter_async_context(run.log(worker).opened())
                    await self._take_attempt(answer, await self._on_volume(opening))
            finally:
                run.note_connection(answer, connected=False)

    async def _last_lines(self) -> bytes:
        """All that a token can read: the end of a worker's latest attempt, once that is sealed."""
        request = self.request
        last = self._run.ledger.latest(request.worker)
        if not (request.may_start and last and last.sealed and last.pod == request.pod):
            return b""
        return await syncing(partial(last_lines, self._run.paths, last))

    async def _take_attempt(self, attempt: Attempt, writer: LogWriter) -> None:
        number = attempt.attempt
        # An earlier connection may have left bytes that are written but not yet synced.
        await self._on_volume(syncing(writer.commit))
        sampled_ns = await self._run.samples.stored_until_ns(attempt)
        # Its bytes are still taken, but its program must not start: another may have run in its place.
        abandoned = self._run.ledger.attempt(attempt.worker, number).abandoned
        await self._channel.send(
            Kind.WELCOME,
            attempt=number,
            abandoned=abandoned,
            features=_FEATURES,
            sampled_ns=sampled_ns,
            debugger=debugger.terms(self._run, attempt),
            **self._ack(writer, number),
        )
        stopping = asyncio.Event()
        committer = asyncio.create_task(self._keep_committing(writer, number, stopping))
        try:
            ending = await self._receive(writer, attempt)
        finally:
            # Asked to stop, never cancelled: it may be in the middle of storing the ledger.
            for event in (stopping, self._uncommitted, self._urgent):
                event.set()
            try:
                await committer
            finally:
                await self._files.close()
        self._run.ledger.seal(attempt.worker, number, ending, writer.position(number), now())
        await self._run.store()
        await self._channel.send(Kind.SEALED)

    async def _receive(self, writer: LogWriter, attempt: Attempt) -> Ending:
        while True:
            kind, length = await self._channel.receive_header(data.MAX_DATA_FRAME)
            async with self._pace.room_for(length, self._run.paths):
                frame = await self._pace.in_time(self._channel.receive_exactly(length))
                if kind is Kind.DATA:
                    await self._append(writer, attempt.attempt, frame)
                elif kind is Kind.SAMPLES and length <= MAX_MESSAGE:
                    await self._run.samples.take(attempt, parse_message(kind, frame))
                elif kind is Kind.DEBUGGER and length <= MAX_MESSAGE:
                    await debugger.take(self._run, attempt, parse_message(kind, frame))
                elif kind in FILE_KINDS:
                    await self._files.take(kind, frame)
                elif kind is Kind.LEAVING:
                    self.leaving = True
                elif kind is Kind.END:
                    message = parse_message(kind, frame)
                    if message.get("files_cut_off"):
                        await self._files.note_cut_off(attempt.attempt)
                    return _parse_ending(message)
                else:
                    raise WireError(f"a {kind.name} frame was not expected")
            del frame

    async def _append(self, writer: LogWriter, number: int, frame: bytearray) -> None:
        urgent, blocks, start = data.decode(frame)
        append = partial(writer.append, number, blocks, frame, start)
        if writer.may_rotate(blocks, len(frame) - start):
            async with self._pace.turn_to_rotate(self._run.paths):
                await self._on_volume(rotating(append))
        else:
            await self._on_volume(writing(append))
        metrics.WRITTEN.inc(len(frame) - start)
        if lost := sum(block.length for block in blocks if block.lost):
            metrics.DROPPED.inc(lost)
        self._uncommitted.set()
        self._unsynced += len(frame)
        if urgent or self._unsynced > _SYNC_AFTER_BYTES:
            self._urgent.set()

    async def _keep_committing(self, writer: LogWriter, number: int, stopping: asyncio.Event) -> None:
        """Ends with a last commit, so that what arrived is kept even if the sidecar never returns."""
        try:
            while True:
                await self._uncommitted.wait()
                self._uncommitted.clear()
                self._urgent.clear()
                self._unsynced = 0
                last = stopping.is_set()
                await self._commit(writer, number)
                if last:
                    return
                # A dead connection is the receiver's to report.
                with contextlib.suppress(OSError):
                    await self._channel.send(Kind.ACK, **self._ack(writer, number))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._pace.commit_seconds):
                        await self._urgent.wait()
        except OSError:
            self._channel.stop_receiving()
            raise

    async def _commit(self, writer: LogWriter, number: int) -> None:
        worker, before = self.request.worker, writer.position(number)
        with metrics.SYNC_SECONDS.time():
            await self._on_volume(syncing(writer.commit))
        position = writer.position(number)
        if position != before:
            self._run.note_write(worker, None)
        attempt = self._run.ledger.attempt(worker, number)
        # Only at each doubling, or a long run of drops would flood attempts.jsonl. The seal has the total.
        if position.lost > 2 * attempt.dropped_bytes or (attempt.abandoned and position != before):
            self._run.ledger.measure(worker, number, position)
            await self._run.store()

    def _ack(self, writer: LogWriter, number: int) -> dict[str, Any]:
        position = writer.position(number)
        return {"stdout": position.stdout, "stderr": position.stderr, "linger": self._pace.linger_seconds}

    async def _on_volume(self, work: Awaitable[_T]) -> _T:
        try:
            return await work
        except OSError as error:
            self._run.note_write(self.request.worker, error)
            raise


def _parse_ending(message: dict[str, Any]) -> Ending:
    ending = _ENDING.validate_python(message)
    if not ending.is_plausible:
        raise WireError("an ending's values are out of range")
    return ending
