"""Holds one run in memory, with its ledger, policy and journal, and stores their changes on the volume."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from datetime import timedelta
from functools import partial
from typing import TypeVar

from jobscribe.archive import metrics
from jobscribe.archive.free_space import NoSpaceError, SpaceBudget
from jobscribe.archive.gate import NotRestored, RunGate
from jobscribe.archive.journal_writer import RunJournal
from jobscribe.archive.samples import SampleStore
from jobscribe.archive.shared_call import SharedCall
from jobscribe.archive.shared_log import SharedLog
from jobscribe.archive.stacks.requests import StackRequests
from jobscribe.archive.stacks.taker import StackTaker
from jobscribe.archive.stacks.watch import StackWatch
from jobscribe.archive.threads import reading_bucket, syncing
from jobscribe.common.errors import UserError
from jobscribe.ledger.attempts import Ledger
from jobscribe.ledger.policy import Policy
from jobscribe.ledger.recorder import Recorder
from jobscribe.ledger.supervisor import Supervisor
from jobscribe.ledger.updates import RunUpdate, RunView
from jobscribe.operations.snapshots import read_quotes
from jobscribe.query.run_snapshot import Quotes
from jobscribe.record import job_json, store
from jobscribe.record.journal import journal_error_text
from jobscribe.record.layout import RunPaths
from jobscribe.record.losses import Loss, find_losses
from jobscribe.record.model import Attempt, Result, RunInfo, now
from jobscribe.record.reserve import is_out_of_space
from jobscribe.record.summary import summarize
from jobscribe.record.writer import LogWriter

# A sidecar that restarts, or an archive that does, is back well within this time.
DISCONNECTED_SECONDS = 10
# An ended run stops waiting for space this long before flushTimeout, so that its pods can still seal.
_SEAL_SECONDS = 30
# A captured run with more workers than this rewrites its summary on a timer, and not for each new pod.
_MANY_WORKERS = 200
_SUMMARY_SECONDS = 30
# How long a sender waits for something optional that is read from a bucket.
_BUCKET_SECONDS = 5

_T = TypeVar("_T")

log = logging.getLogger(__name__)


class OpenRun:
    def __init__(
        self, paths: RunPaths, space: SpaceBudget, gate: RunGate, notify: Callable[[RunPaths], None]
    ) -> None:
        """Reads the run from the volume, with blocking I/O."""
        self.paths, self.space, self._gate = paths, space, gate
        self._notify = notify
        self._stored_info = job_json.migrate(store.read_info(paths), paths.manifest.read_bytes)
        self.ledger = Ledger(self._stored_info, store.read_attempts(paths))
        # The one place where a run's policy is chosen.
        self.policy: Policy = (Recorder if self._stored_info.is_captured else Supervisor)(self.ledger)
        self.journal = RunJournal(paths, self.ledger, self.policy, now())
        self.samples = SampleStore(paths)
        self._logs: dict[int, SharedLog] = {}
        self._storing = gate.records
        self._shared_store = SharedCall(self._store_in_turn)
        # A crash may have left a torn line, or lines that were never synced. A closed run has neither.
        self._rewrite_attempts = not self._stored_info.closed
        self._loaded = time.monotonic()
        self._summary_due: float | None = None
        # The attempts that have a connection, and when the others lost theirs.
        self._connected: set[tuple[int, int]] = set()
        self._lost_at: dict[tuple[int, int], float] = {}
        self._write_errors: dict[int | None, str] = {}
        # For each attempt that waits for space, the error that refused its output.
        self._refusals: dict[tuple[int, int], NoSpaceError] = {}
        # The last try to store the ledger failed for lack of space, even after deleting reserve files.
        self.records_do_not_fit = False
        # The run has stopped waiting for space, and a write of its output has failed for lack of it.
        self.skips_output = False
        # The workers that are sending a batch of own files. A pod and its replacement must take turns.
        self.sending_files: set[int] = set()
        self.users = 0
        self.stack_taker = StackTaker(paths, self.ledger, space, gate)
        self.stack_requests = StackRequests(self.stack_taker)
        self.stack_watch = StackWatch(
            paths,
            self.ledger,
            self.policy,
            self.stack_taker,
            store=self.store,
            output_blocked=lambda: bool(self.write_error or self.disconnected()),
        )

    @property
    def write_error(self) -> str:
        writing = {None, *(attempt.worker for attempt in self.ledger.running())}
        errors = [error for worker, error in self._write_errors.items() if worker in writing]
        return min([*errors, *(str(refusal.strerror) for refusal in self._current_refusals())], default="")

    @property
    def held_back(self) -> bool:
        return any(refusal.held_back for refusal in self._current_refusals())

    @property
    def waits_for_space(self) -> bool:
        """Whether to wait for space. A deleted run does not, and an ended run stops before flushTimeout."""
        verdict, flush = self.ledger.info.verdict, self.ledger.info.plan.flush_seconds
        if self.space.stop_waiting or not verdict:
            return not self.space.stop_waiting
        wait = timedelta(seconds=max(flush - _SEAL_SECONDS, flush / 2))
        return verdict.result is not Result.DELETED and now() < verdict.time + wait

    def refusal(self, attempt: Attempt) -> NoSpaceError | None:
        return self._refusals.get(attempt.key)

    def note_refusal(self, attempt: Attempt, refusal: NoSpaceError | None) -> None:
        before = self._refusals.pop(attempt.key, None)
        if refusal:
            if not before and not self._refusals:
                log.warning("Holding back run %s/%s: %s", self.paths.job, self.paths.run, refusal.strerror)
            self._refusals[attempt.key] = refusal
        if (before and before.held_back) != (refusal and refusal.held_back):
            self._notify(self.paths)

    def _current_refusals(self) -> list[NoSpaceError]:
        running = self.ledger.running() if self._refusals else []
        return [self._refusals[attempt.key] for attempt in running if attempt.key in self._refusals]

    @contextlib.asynccontextmanager
    async def writer(self, worker: int) -> AsyncIterator[LogWriter]:
        """Also covers the worker's other files, as `writing` does."""
        if worker not in self._logs:
            self._logs[worker] = SharedLog(self.paths, worker, self.ledger.info.plan)
        async with (
            self.writing(worker),
            self._logs[worker].opened(list(self.ledger.history[worker])) as writer,
        ):
            yield writer

    @contextlib.asynccontextmanager
    async def writing(self, worker: int) -> AsyncIterator[None]:
        """Keeps a worker's files plain, also if the run closes meanwhile. It may raise NotRestored."""
        with self._gate.writing():
            if self.ledger.info.closed:
                await self._gate.restore(worker, max_files=self.ledger.info.plan.max_files)
            yield

    async def try_reading(self, read: Callable[[], _T]) -> _T | None:
        """Reads workers' files in a thread. Returns None if they are converted, and cannot be read soon."""
        with contextlib.suppress(UserError, TimeoutError):
            if self._stored_info.closed and (await syncing(self.paths.files.inventory)).bucket:
                return await asyncio.wait_for(reading_bucket(read), _BUCKET_SECONDS)
            return await syncing(read)
        return None

    async def check_files(self, worker: int | None = None) -> None:
        """Records the bytes that someone has removed from a worker's log files, or from every worker's."""
        workers = self.ledger.history if worker is None else [worker]
        histories = [attempts for each in workers if (attempts := list(self.ledger.history[each]))]
        for attempt, loss in await self.try_reading(partial(self._find_losses, histories)) or []:
            self.ledger.annotate(attempt, missing_bytes=loss.size, missing_from=loss.files)

    def _find_losses(self, histories: list[list[Attempt]]) -> list[tuple[Attempt, Loss]]:
        found = []
        for attempts in histories:
            try:
                losses = find_losses(self.paths, attempts, max_files=self.ledger.info.plan.max_files)
                found += [(attempt, losses.get(attempt.attempt, Loss())) for attempt in attempts]
            except (OSError, UserError) as error:
                log.warning("Cannot check the log files in %s: %s", self.paths.folder, error)
        return found

    def note_connection(self, attempt: Attempt, *, connected: bool) -> None:
        if connected:
            self._connected.add(attempt.key)
        else:
            self._connected.discard(attempt.key)
            self._lost_at[attempt.key] = time.monotonic()

    def note_write(self, worker: int | None, error: OSError | None) -> None:
        """Records whether a write failed. `worker` is None for the run's records."""
        before = bool(self._write_errors)
        if error:
            metrics.WRITE_ERRORS.inc()
            if not before:
                log.warning("Cannot write run %s/%s: %s", self.paths.job, self.paths.run, error)
            self._write_errors[worker] = error.strerror or str(error)
        else:
            self._write_errors.pop(worker, None)
        if bool(self._write_errors) != before:
            self._notify(self.paths)

    def disconnected(self) -> list[int]:
        overdue = time.monotonic() - DISCONNECTED_SECONDS
        keys = self.ledger.running_keys - self._connected
        return sorted(key[0] for key in keys if self._lost_at.get(key, self._loaded) < overdue)

    async def apply_update(self, run_update: RunUpdate) -> RunView:
        running = self.ledger.running()
        self.journal.note_operator(now(), connected=True)
        self.policy.note_pods(run_update, now())
        self.journal.add_operator_entries(run_update.journal)
        self.policy.apply_update(run_update, now())
        for attempt in running:
            await self.measure_if_abandoned(attempt)
        await self._count_workers()
        self.stack_watch.check_for_silence()
        # Just before the view, which may tell the operator to stop the workers.
        await self.stack_watch.hold_stop()
        if self.ledger.info.closed:
            # The Failed condition is written from this view, and closing gives the verdict its final message.
            await self.store()
        self.journal.restate_verdict(Quotes())
        # Taken before the store, so that the view shows nothing that a crash could still undo.
        view = self.policy.view(pod.uid for pod in run_update.pods)
        await self.store()
        health = {
            "disconnected": self.disconnected(),
            "write_error": self.write_error,
            "held_back": self.held_back,
        }
        return view.model_copy(update=health)

    async def tick(self, *, operator_connected: bool) -> None:
        """Writes the journal entries and samples, and takes the stacks, that fall due with time alone."""
        self.journal.note_operator(now(), connected=operator_connected)
        self.stack_watch.check_for_silence()
        await self._count_workers()
        if self._summary_due is not None and self._summary_due <= time.monotonic():
            async with self._storing:
                self._summary_due, self._rewrite_attempts = None, True
        with contextlib.suppress(OSError):
            await self.store()

    async def measure_if_abandoned(self, attempt: Attempt) -> None:
        """Records an abandoned attempt's size, as no seal will. Opening its log also cuts it to its index."""
        if self.ledger.attempt(*attempt.key).abandoned:
            with contextlib.suppress(OSError, NotRestored):
                async with self.writer(attempt.worker) as writer:
                    self.ledger.note_sizes(attempt, writer.position(attempt.attempt))

    async def store(self) -> None:
        """Returns once the ledger as it stands is synced. Callers that wait together share one sync."""
        await self._shared_store()

    async def _store_in_turn(self) -> None:
        async with self._storing:
            await self._store()

    async def _store(self) -> None:
        if self.ledger.info.closed:
            await self._count_workers()
            if not self._stored_info.closed:
                await self.check_files()
        self.journal.restate_verdict(await self._closing_quotes())
        changes = self.ledger.take_changes()
        self.journal.add_ledger_entries(changes, now())
        info = self.ledger.info
        if not changes and info == self._stored_info and not self._rewrite_attempts:
            if self.journal.has_unwritten:
                await syncing(self._write_journal, closing=False)
            return
        whole = self._rewrite_attempts or info != self._stored_info or info.closed is not None
        summary_changes = whole or any(attempt.shortfalls for attempt in changes)
        if summary_changes and self._summary_can_wait(info):
            self._summary_due = self._summary_due or time.monotonic() + _SUMMARY_SECONDS
            whole = summary_changes = False
        attempts = list(self.ledger.attempts()) if summary_changes else []
        self._rewrite_attempts = True
        try:
            info = await syncing(self._write, info, attempts, None if whole else changes)
        except OSError as error:
            self.records_do_not_fit = is_out_of_space(error)
            self.note_write(None, error)
            raise
        self.records_do_not_fit = False
        self.note_write(None, None)
        self.ledger.note_journal_error(info.journal_error)
        self._stored_info, self._rewrite_attempts = info, False
        self._notify(self.paths)

    def _summary_can_wait(self, info: RunInfo) -> bool:
        large = info.is_captured and info.plan.worker_count > _MANY_WORKERS
        return (
            large
            and not (self._rewrite_attempts or info.closed)
            and info.verdict == self._stored_info.verdict
        )

    async def _count_workers(self) -> None:
        if not self._stored_info.closed:
            with self._gate.writing():
                await self.samples.count_workers(self.ledger.info, self.policy)

    async def _closing_quotes(self) -> Quotes:
        """Reads the lines that the verdict quotes, but only as the run closes, when the logs are final."""
        info = self.ledger.info
        closing = info.closed and not self._stored_info.closed
        if closing and info.verdict and info.verdict.result is Result.FAILED:
            try:
                return await syncing(read_quotes, self.paths, info, list(self.ledger.attempts()))
            except Exception as error:
                # This parses whatever the program printed, and nothing in that may keep a run from closing.
                log.warning("Cannot search the logs in %s for errors: %r", self.paths.folder, error)
        return Quotes()

    def _write(self, info: RunInfo, attempts: list[Attempt], changes: list[Attempt] | None) -> RunInfo:
        """Returns `info` as it was stored."""
        retrying = partial(self.space.reserve_files.retry_when_full, closing=info.verdict is not None)
        if changes is None:
            retrying(partial(store.write_attempts, self.paths, attempts))
        else:
            # Measured once, so that a retry overwrites what a failed append left.
            end = self.paths.attempts.stat().st_size
            retrying(partial(store.append_attempts, self.paths, changes, at=end))
        # Until the run closes, unwritten journal entries are retried, so the error is not yet final.
        error = self._write_journal(closing=bool(info.closed))
        if error and info.closed and not info.journal_error:
            info = info.model_copy(update={"journal_error": error})
        if changes is None or attempts:
            retrying(partial(store.write_summary, self.paths, summarize(info, attempts)))
        # Last, so that whoever sees `closed` finds the rest complete.
        if info != self._stored_info:
            retrying(partial(store.write_info, self.paths, info))
        return info

    def _write_journal(self, *, closing: bool) -> str:
        """Returns an error message instead of raising, since no job should wait for its journal."""
        try:
            if closing:
                self.space.reserve_files.retry_when_full(self.journal.write, closing=False)
            else:
                self.journal.write()
        except OSError as error:
            return journal_error_text("written", error)
        return ""
