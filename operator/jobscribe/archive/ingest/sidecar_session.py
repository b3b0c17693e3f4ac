"""Serves a sidecar's connection for one attempt: answers its permit request, reads frames, and seals."""

import asyncio
import base64
import logging
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from jobscribe.archive.free_space import NoSpaceError
from jobscribe.archive.gate import NotRestored
from jobscribe.archive.ingest import debugger
from jobscribe.archive.ingest.file_receiver import FILE_KINDS, FileReceiver
from jobscribe.archive.ingest.last_lines import last_lines
from jobscribe.archive.ingest.output_receiver import OutputReceiver
from jobscribe.archive.ingest.rate_limits import SMALL_FRAME, FrameSlot, RateLimits
from jobscribe.archive.ingest.volume_guard import VolumeGuard
from jobscribe.archive.run import OpenRun
from jobscribe.archive.stacks.link import StackLink
from jobscribe.archive.threads import committing, syncing, writing
from jobscribe.common.ending import Ending
from jobscribe.ledger.policy import Refusal, Wait
from jobscribe.record.model import Attempt, now
from jobscribe.record.writer import LogModifiedError, LogWriter
from jobscribe.wire import data, files, stacks
from jobscribe.wire.channel import MAX_MESSAGE, Channel, FrameKind, WireError, parse_message
from jobscribe.wire.handshake import Request

_ENDING = TypeAdapter(Ending)
# A sender that stops in the middle of a frame must not keep its slot.
_FRAME_SECONDS = 30
_FRAMES_IN_A_TURN = 32
# The optional kinds of frame that this archive accepts.
_FEATURES = ["samples", files.FEATURE, stacks.FEATURE]

log = logging.getLogger(__name__)


class SidecarSession:
    def __init__(self, channel: Channel, run: OpenRun, request: Request, limits: RateLimits) -> None:
        self._files = FileReceiver(channel, run, request, limits)
        self._channel, self._run, self.request, self._limits = channel, run, request, limits
        self.terminating = self._is_catching_up = False
        self._volume = VolumeGuard(run, request.worker)
        # A future, since an Event takes five times the memory.
        self._finished: asyncio.Future[None] = asyncio.Future()

    async def serve(self, *, after: "SidecarSession | None") -> None:
        """Serves the connection until the attempt is sealed or the connection ends.

        `after` is the same sidecar's previous session, if that still looks open. It is closed first.
        """
        try:
            if after:
                after._channel.hang_up()
                await asyncio.wait([after._finished])
            await self._serve()
        except OSError:
            # The run logs a volume error once. The sidecar reconnects, and sends the rest again.
            if not self._volume.error:
                raise
        finally:
            self._finished.set_result(None)
        if isinstance(self._volume.error, LogModifiedError):
            log.warning("%s. Opening the log again.", self._volume.error)
        elif self._volume.error:
            await self._channel.send_error(
                f"it cannot write to its volume: {self._volume.error.strerror or self._volume.error}"
            )

    async def _serve(self) -> None:
        run, worker = self._run, self.request.worker
        earlier = run.ledger.latest(worker)
        answer = run.policy.request(self.request, now())
        if earlier and not earlier.abandoned:
            await run.measure_if_abandoned(earlier)
        await self._volume.store_ledger()
        if isinstance(answer, Wait):
            await self._channel.send(FrameKind.WAIT, message=answer.what)
        elif isinstance(answer, Refusal):
            tail = base64.b64encode(await self._last_lines()).decode()
            await self._channel.send(FrameKind.REFUSED, message=answer.message, tail=tail)
        elif answer.sealed:
            await self._channel.send(
                FrameKind.REFUSED, message="This start's attempt is already sealed.", tail=""
            )
        elif refusal := await self._still_no_space(answer):
            run.note_connection(answer, connected=False)
            await self._channel.send(FrameKind.WAIT, message=f"room on the volume. {refusal.strerror}")
        else:
            if earlier and earlier.key == answer.key:
                self._is_catching_up = True
                self._limits.note_reconnection()
            run.note_connection(answer, connected=True)
            try:
                async with (
                    self._volume.entering(run.writer(worker)) as writer,
                    run.stack_taker.connected(answer, self._channel) as link,
                ):
                    await self._serve_attempt(answer, writer, link)
            except NotRestored as why:
                message = f"the ended run's compressed files to be restored. {why}"
                await self._channel.send(FrameKind.WAIT, message=message)
            finally:
                run.note_connection(answer, connected=False)

    async def _still_no_space(self, attempt: Attempt) -> NoSpaceError | None:
        """Rechecks an attempt that was refused space. Its sidecar reconnects until the output fits."""
        run = self._run
        if not (refusal := run.refusal(attempt)) or not run.waits_for_space:
            return None
        # The more sidecars there are, the less often each may ask.
        await asyncio.sleep(self._limits.commit_seconds)
        try:
            await writing(run.space.check, run.paths, refusal.wanted)
        except NoSpaceError as again:
            run.note_refusal(attempt, again)
            return again
        return None

    async def _last_lines(self) -> bytes:
        """All that a token can read: the end of a worker's latest attempt, once that is sealed."""
        request = self.request
        last = self._run.ledger.latest(request.worker)
        # A captured container's console already has its output.
        if self._run.ledger.info.is_captured or not (
            request.may_start and last and last.sealed and last.pod == request.pod
        ):
            return b""
        return await self._run.try_reading(partial(last_lines, self._run.paths, last)) or b""

    async def _serve_attempt(self, attempt: Attempt, writer: LogWriter, link: StackLink) -> None:
        number = attempt.attempt
        # An earlier connection may have left bytes that are written but not yet synced.
        if not writer.is_idle:
            await self._volume.run(committing(writer.commit))
        if writer.found_damage:
            writer.found_damage = False
            # The check compares the files with the attempt's byte counts, so update those first.
            self._run.ledger.note_sizes(attempt, writer.position(number))
            await self._run.check_files(attempt.worker)
            await self._volume.store_ledger()
        sampled_ns = await self._run.samples.stored_until_ns(attempt)
        # An abandoned attempt's output is stored, but its program must not start: it may have a successor.
        abandoned = (
            self._run.ledger.attempt(attempt.worker, number).abandoned
            and not self._run.ledger.info.is_captured
        )
        resume = {}
        if attempt.copied:
            resume["last_time_ns"] = await self._volume.run(syncing(writer.resume_copy, number))
        output = OutputReceiver(self._channel, self._run, attempt, writer, self._limits, self._volume)
        await self._channel.send(
            FrameKind.WELCOME,
            worker=attempt.worker,
            attempt=number,
            abandoned=abandoned,
            features=_FEATURES,
            sampled_ns=sampled_ns,
            debugger=debugger.settings(self._run, attempt),
            **resume,
            **output.ack_fields(),
        )
        try:
            ending = await self._receive(output, attempt, link)
            await output.store_tail()
        finally:
            try:
                await output.close()
            finally:
                await self._files.close()
        # Before the seal, so that nobody sees a sealed attempt without its shortfall.
        if await self._files.check_sizes():
            ending = replace(ending, files_incomplete=True)
        self._run.ledger.note_sizes(attempt, writer.position(number))
        await self._run.check_files(attempt.worker)
        self._run.policy.seal(attempt, ending, now())
        self._run.note_refusal(attempt, None)
        link.stop_asking()
        self._run.stack_watch.note_seal(attempt)
        await self._volume.store_ledger()
        await self._channel.send(FrameKind.SEALED)

    async def _receive(self, output: OutputReceiver, attempt: Attempt, link: StackLink) -> Ending:
        while True:
            with self._limits.frame_slot(self._run.paths) as slot:
                # Keep the slot while more frames are waiting, or each would queue behind all other senders.
                for _ in range(_FRAMES_IN_A_TURN):
                    if ending := await self._handle(*await self._receive_frame(slot), output, attempt, link):
                        return ending
                    may_go_on = slot.is_small and slot.is_in_demand and self._limits.has_many_senders
                    if not (may_go_on and self._channel.transport.has_input):
                        break
            # Outside the slot, which a sidecar that reads nothing must not keep.
            if await output.acknowledge() and self._is_catching_up:
                self._is_catching_up = False
                self._limits.note_reconnection()

    async def _receive_frame(self, slot: FrameSlot) -> tuple[FrameKind, bytearray]:
        channel = self._channel
        if self._limits.has_many_senders and not slot.is_small:
            # Once its header is read, a frame that waits would keep one of OpenSSL's buffers.
            await channel.transport.until_readable()
            await slot.take(SMALL_FRAME)
        deadline = _frame_deadline() if slot.is_small else None
        kind, length = await channel.receive_header(data.MAX_DATA_FRAME, deadline)
        if not slot.is_small or length > SMALL_FRAME:
            await slot.take(length)
            deadline = _frame_deadline()
        return kind, await channel.receive_exactly(length, deadline)

    async def _handle(
        self, kind: FrameKind, frame: bytearray, output: OutputReceiver, attempt: Attempt, link: StackLink
    ) -> Ending | None:
        if kind is FrameKind.DATA:
            await output.receive(frame)
        elif kind is FrameKind.SAMPLES and len(frame) <= MAX_MESSAGE:
            pool = self._limits.batches.call if self._limits.has_many_senders else writing
            await self._run.samples.receive(attempt, parse_message(kind, frame), pool)
        elif kind is FrameKind.DEBUGGER and len(frame) <= MAX_MESSAGE:
            await debugger.receive(self._run, attempt, parse_message(kind, frame))
        elif kind is FrameKind.STACKS and len(frame) <= stacks.MAX_REPLY:
            link.receive(parse_message(kind, frame))
        elif kind in FILE_KINDS:
            await self._files.receive(kind, frame)
        elif kind is FrameKind.TERMINATING:
            self.terminating = True
        elif kind is FrameKind.END:
            message = parse_message(kind, frame)
            if message.get("files_cut_off"):
                await self._files.note_cut_off(attempt.attempt)
            return _parse_ending(message)
        else:
            raise WireError(f"a {kind.name} frame was not expected")
        return None


def _frame_deadline() -> float:
    return asyncio.get_running_loop().time() + _FRAME_SECONDS


def _parse_ending(message: dict[str, Any]) -> Ending:
    ending = _ENDING.validate_python(message)
    if not ending.is_plausible:
        raise WireError("an ending's values are out of range")
    return ending
