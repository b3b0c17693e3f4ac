"""One run in the archive's memory: its ledger, kept in step with the volume."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

from jobscribe.api.ledger import Ledger
from jobscribe.api.steering import RunView, Steering
from jobscribe.archive import metrics
from jobscribe.archive.chronicle import Chronicle
from jobscribe.archive.log import SharedLog
from jobscribe.archive.samples import SampleStore
from jobscribe.archive.threads import syncing
from jobscribe.diagnosis.failures import BACKOFF
from jobscribe.errors import UserError
from jobscribe.record import store
from jobscribe.record.journal import fault
from jobscribe.record.layout import RunPaths
from jobscribe.record.model import Attempt, RunInfo, now
from jobscribe.record.reading.dossier import Quotes, read_quotes
from jobscribe.record.summary import summarize

# A sidecar that restarts, or an archive that does, is back well within this time.
DISCONNECTED_SECONDS = 10


class OpenRun:
    def __init__(self, paths: RunPaths, announce: Callable[[RunPaths], None]) -> None:
        """Blocks: it reads the run from the volume."""
        self.paths = paths
        self._announce = announce
        self._stored_info = store.read_info(paths)
        self.ledger = Ledger(self._stored_info, store.read_attempts(paths))
        self.chronicle = Chronicle(paths, self.ledger, now())
        self.ledger.describe = self.chronicle.describe
        self.samples = SampleStore(paths)
        self._logs: dict[int, SharedLog] = {}
        self._storing = asyncio.Lock()
        # A crash may have left a torn line, or lines that were never synced. A closed run has neither.
        self._rewrite_attempts = not self._stored_info.closed
        self._loaded = time.monotonic()
        # When each worker's running attempt lost its connection; None while it has one.
        self._lost_at: dict[tuple[int, int], float | None] = {}
        self._write_errors: dict[int | None, str] = {}
        self.users = 0

    def log(self, worker: int) -> SharedLog:
        if worker not in self._logs:
            self._logs[worker] = SharedLog(self.paths, worker, self.ledger.info.plan)
        return self._logs[worker]

    def note_connection(self, attempt: Attempt, *, connected: bool) -> None:
        self._lost_at[attempt.key] = None if connected else time.monotonic()

    def note_write(self, worker: int | None, error: OSError | None) -> None:
        """`worker` is None for the ledger's own files."""
        before = bool(self._write_errors)
        if error:
            metrics.WRITE_ERRORS.inc()
            self._write_errors[worker] = error.strerror or str(error)
        else:
            self._write_errors.pop(worker, None)
        if bool(self._write_errors) != before:
            self._announce(self.paths)

    def disconnected(self) -> list[int]:
        overdue = time.monotonic() - DISCONNECTED_SECONDS
        return [
            attempt.worker
            for attempt in self.ledger.awaited()
            if (since := self._lost_at.get(attempt.key, self._loaded)) is not None and since < overdue
        ]

    async def steer(self, steering: Steering) -> RunView:
        unsealed = {attempt.key for attempt in self.ledger.awaited()}
        self.chronicle.note_operator(now(), connected=True)
        self.chronicle.hear(steering.journal)
        self.ledger.steer(steering, now())
        for worker, number in unsealed:
            if self.ledger.attempt(worker, number).abandoned:
                await self.measure(worker, number)
        await self._count_workers()
        if self.ledger.info.closed:
            # The Failed condition is written from this view, and closing gives the verdict its final words.
            await self.store()
        self.chronicle.restate_verdict(Quotes())
        # Taken first, so that it shows nothing that a crash could still undo.
        view = self.ledger.view()
        await self.store()
        writing = {None, *(attempt.worker for attempt in self.ledger.awaited())}
        errors = [error for worker, error in self._write_errors.items() if worker in writing]
        health = {"disconnected": self.disconnected(), "write_error": min(errors, default="")}
        return view.model_copy(update=health)

    async def tick(self, *, operator_connected: bool) -> None:
        """For the journal's entries that only time brings about."""
        self.chronicle.note_operator(now(), connected=operator_connected)
        await self._count_workers()
        with contextlib.suppress(OSError):
            await self.store()

    async def measure(self, worker: int, number: int) -> None:
        """Record how much an attempt left, where no seal will. Opening its log also cuts it to its index."""
        with contextlib.suppress(OSError):
            async with self.log(worker).opened() as writer:
                self.ledger.measure(worker, number, writer.position(number))

    async def store(self) -> None:
        """Returns once the ledger as it stands is synced. Callers that wait together share one sync."""
        async with self._storing:
            if self.ledger.info.closed:
                await self._count_workers()
            self.chronicle.restate_verdict(await self._closing_quotes())
            changes = self.ledger.take_changes()
            self.chronicle.follow(changes, now())
            info = self.ledger.info
            if not changes and info == self._stored_info and not self._rewrite_attempts:
                if self.chronicle.has_unwritten:
                    await syncing(self._write_journal)
                return
            whole = self._rewrite_attempts or info != self._stored_info or info.closed is not None
            summary_changes = whole or any(attempt.shortfalls for attempt in changes)
            attempts = list(self.ledger.attempts()) if summary_changes else []
            self._rewrite_attempts = True
            try:
                info = await syncing(partial(self._write, info, attempts, None if whole else changes))
            except OSError as error:
                self.note_write(None, error)
                raise
            self.note_write(None, None)
            self.ledger.note_journal_error(info.journal_error)
            self._stored_info, self._rewrite_attempts = info, False
            self._announce(self.paths)

    async def _count_workers(self) -> None:
        if not self._stored_info.closed:
            await self.samples.count_workers(self.ledger)

    async def _closing_quotes(self) -> Quotes:
        """The logs are read only as the run closes, when they are as `why` will find them."""
        info = self.ledger.info
        if info.closed and not self._stored_info.closed and info.verdict and info.verdict.reason == BACKOFF:
            with contextlib.suppress(OSError, UserError):
                return await syncing(partial(read_quotes, self.paths, list(self.ledger.attempts())))
        return Quotes()

    def _write(self, info: RunInfo, attempts: list[Attempt], changes: list[Attempt] | None) -> RunInfo:
        """Returns `info` as it was stored."""
        if changes is None:
            store.write_attempts(self.paths, attempts)
        else:
            store.append_attempts(self.paths, changes)
        # Until the run closes, what could not be written is tried again.
        if (error := self._write_journal()) and info.closed and not info.journal_error:
            info = info.model_copy(update={"journal_error": error})
        if changes is None or attempts:
            store.write_summary(self.paths, summarize(info, attempts))
        # Last, so that whoever sees `closed` finds the rest complete.
        if info != self._stored_info:
            store.write_info(self.paths, info)
        return info

    def _write_journal(self) -> str:
        """Returns what went wrong, if anything: no job should wait for its journal."""
        try:
            self.chronicle.write()
        except OSError as error:
            return fault("written", error)
        return ""
