"""Turns a run's attempt records into notices: where attempts start, and what output they lack."""

import copy
from collections.abc import Iterable, Iterator

from jobscribe.common.blocks import Stream
from jobscribe.common.errors import UserError
from jobscribe.query.copied_attempts import apart_from_copying, copied_notes
from jobscribe.query.events import Notice, Query
from jobscribe.record import store
from jobscribe.record.index import IndexEntry
from jobscribe.record.layout import RunPaths, worker_title
from jobscribe.record.model import Attempt
from jobscribe.record.storage import FileStatus


class AttemptNotices:
    def __init__(self, paths: RunPaths, query: Query) -> None:
        self._paths, self._query = paths, query
        self._workers = None if query.workers is None else set(query.workers)
        self._attempts: dict[tuple[int, int], Attempt] = {}
        self._version: FileStatus | None = None
        self._announced: set[tuple[int, int]] = set()
        self._copied: set[tuple[int, int]] = set()
        # The log files whose loss has been reported.
        self.reported_files: set[str] = set()
        self.refresh()
        # With --tail, attempts that began earlier are not announced.
        self._before_tail = set(self._attempts) if query.tail is not None else set()

    @property
    def attempts(self) -> Iterable[Attempt]:
        return self._attempts.values()

    def for_trial(self) -> "AttemptNotices":
        """Returns a copy for trial reads, whose notices do not count as sent."""
        other = copy.copy(self)
        other._announced, other.reported_files = set(), set()
        return other

    def refresh(self) -> bool:
        """Reloads the records if the file has changed, and returns whether it had."""
        version = self._paths.storage.stat(self._paths.attempts)
        if version in (None, self._version):
            return False
        self._version = version
        self._attempts = {attempt.key: attempt for attempt in store.read_attempts(self._paths)}
        return True

    def is_last(self, worker: int, entry: IndexEntry) -> bool:
        """Whether the entry is known to end its stream."""
        attempt = self._attempts.get((worker, entry.attempt))
        if attempt is None or not (attempt.sealed or attempt.abandoned):
            return False
        size = attempt.stdout_bytes if entry.stream is Stream.STDOUT else attempt.stderr_bytes
        return entry.stream_end == size

    def require_attempt(self, job: str) -> None:
        """Raises UserError if --attempt is too high. Empty output would suggest that it printed nothing."""
        chosen = (number for worker, number in self._attempts if self._is_chosen(worker))
        last, wanted = max(chosen, default=None), self._query.attempt
        if wanted is not None and last is not None and wanted > last:
            whose = "" if self._workers is None else " of the chosen workers"
            raise UserError(
                f"Job {job} has no attempt {wanted}{whose}.",
                fix=f"Attempts count from 0, and the last is {last}. For an earlier run, use --run.",
            )

    def announce(self, worker: int, number: int) -> Iterator[Notice]:
        if (worker, number) in self._announced or self._query.attempt is not None:
            return
        self._announced.add((worker, number))
        message = f"{worker_title(worker)}: attempt {number} starts"
        previous, this = self._attempts.get((worker, number - 1)), self._attempts.get((worker, number))
        if previous and previous.outcome and (not this or previous.run_order < this.run_order):
            message += f"; attempt {number - 1} {previous.ending}"
        yield Notice(kind="attempt", worker=worker, key=str(number), message=message)

    def report_copied(self) -> Iterator[Notice]:
        """Yields notices for the copied attempts that are new since the last call."""
        wanted = filter(self._is_wanted, self._attempts.values())
        new = [attempt for attempt in wanted if attempt.copied and attempt.key not in self._copied]
        self._copied.update(attempt.key for attempt in new)
        for note in copied_notes(new):
            yield Notice(kind="shortfall", worker=new[0].worker, key=note, message=note)

    def report(self, *, final: bool) -> Iterator[Notice]:
        """Yields notices of missing output, and announces the attempts that have printed nothing."""
        for attempt in filter(self._is_wanted, self._attempts.values()):
            if not final and not (attempt.sealed or attempt.abandoned):
                continue
            if attempt.attempt and attempt.key not in self._before_tail and self._started_in_range(attempt):
                yield from self.announce(*attempt.key)
            is_reported = attempt.missing_bytes and self.reported_files.issuperset(attempt.missing_from)
            unreported = attempt.model_copy(update={"missing_bytes": 0}) if is_reported else attempt
            for shortfall in apart_from_copying(unreported).shortfalls:
                message = f"{worker_title(attempt.worker)}, attempt {attempt.attempt}: {shortfall}"
                yield Notice(kind="shortfall", worker=attempt.worker, key=message, message=message)

    def _is_wanted(self, attempt: Attempt) -> bool:
        return self._is_chosen(attempt.worker) and self._query.attempt in (None, attempt.attempt)

    def _is_chosen(self, worker: int) -> bool:
        return self._workers is None or worker in self._workers

    def _started_in_range(self, attempt: Attempt) -> bool:
        started = attempt.started.timestamp() * 1e9
        since, until = self._query.since_ns, self._query.until_ns
        return (since is None or started >= since) and (until is None or started < until)
