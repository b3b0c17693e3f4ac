"""Writes one worker's log files and their indexes.

The index is the only checkpoint. `append` makes bytes readable at once. `commit` syncs those bytes, and only
then writes and syncs their index entries. So all that an index covers is on disk. When a log is opened, bytes
beyond its index are truncated, and the sidecar sends them again from the spool.

People empty, delete and compress log files to free space. The writer then fails before another byte is
acknowledged, and the next writer continues in a new file. record/losses.py counts the bytes that were lost.

The log file is open only from an append until the next commit, so an idle worker costs no descriptor.
"""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from jobscribe.common.blocks import Block, Blocks, Stream
from jobscribe.record import disk, index
from jobscribe.record.copy_marks import Mark, read_mark, write_marks
from jobscribe.record.index import BlockKind, IndexEntry
from jobscribe.record.indexing import Indexed, Progress, index_blocks
from jobscribe.record.layout import RunPaths, index_numbers, log_numbers
from jobscribe.record.local_storage import LOCAL

# Tiny blocks and gaps grow the index faster than the log, so a file also rotates after this many entries.
MAX_ENTRIES = 1 << 20
_ENTRIES_IN_FIRST_READ, _ENTRIES_PER_READ = 8, 1 << 12
# A commit syncs the index after this many entries, so no more than these can be unsynced at its end.
_ENTRIES_PER_SYNC = 1 << 12

# With O_APPEND, a write after someone truncates the file leaves no hole of zeros.
_LOG_FLAGS = os.O_WRONLY | os.O_APPEND


class LogModifiedError(OSError):
    """Another process has changed the log file that is being written, or its index."""


class Position(NamedTuple):
    """How far an attempt's stdout and stderr are synced, gaps included, and how many bytes were gaps."""

    stdout: int
    stderr: int
    lost: int


_ByStream = dict[tuple[int, Stream], Progress]
_NO_PROGRESS = Progress()
_STREAMS = tuple(Stream)


class LogWriter:
    """Appends to one worker's log. Methods block; `append` and `commit` may run in two threads at once.

    After an OSError the writer refuses further work. A failed sync may have discarded the unwritten pages, so
    only a new writer, which reopens the log, can tell what is on disk.
    """

    def __init__(
        self,
        paths: RunPaths,
        worker: int,
        *,
        max_file_size: int,
        max_files: int = 0,
        known: Mapping[int, Position] | None = None,
    ) -> None:
        """Opens the log and recovers from any crash. `known` has the ledger's positions, for a lost index."""
        self._paths, self._worker = paths, worker
        self._max_file_size, self._max_files = max_file_size, max_files
        self._append_lock = threading.Lock()
        self._commit_lock = threading.Lock()
        self._state_lock = threading.Lock()
        self._failure: OSError | None = None
        # The index entries that the next commit writes.
        self._pending = bytearray()
        self._written: _ByStream = {}
        # For copied attempts only.
        self._marks: dict[int, Mark] = {}
        self._durable_marks: dict[int, Mark] = {}
        self._fd = -1
        # The current log file, its index, and the log file's device and inode.
        self._log_path = self._index_path = ""
        self._identity = (0, 0)
        self._mid_line = True
        self._oldest = self._number = self._size = self._index_size = self._entries = self._time_ns = 0
        self._durable_size = self._removed_bytes = self._removed_files = 0
        self.found_damage = False
        try:
            self._recover(known or {})
        except BaseException:
            self.close()
            raise
        self._durable, self._durable_size = dict(self._written), self._size
        self._close_if_idle()

    @property
    def failed(self) -> bool:
        return self._failure is not None

    @property
    def is_idle(self) -> bool:
        """Whether a commit would have nothing to do."""
        return self._fd < 0 and not self._failure

    def may_rotate(self, size: int) -> bool:
        """Whether an append might wait for a rotation. `size` is its bytes plus its largest `line_length`."""
        return size > self._max_file_size - self._size or self._index_is_full()

    def position(self, attempt: int) -> Position:
        durable = self._durable
        out = durable.get((attempt, Stream.STDOUT), _NO_PROGRESS)
        err = durable.get((attempt, Stream.STDERR), _NO_PROGRESS)
        return Position(out.end, err.end, out.lost + err.lost)

    def positions(self) -> dict[int, Position]:
        return {attempt: self.position(attempt) for attempt, _ in self._durable}

    def resume_copy(self, attempt: int) -> int:
        """Returns the time of a copied attempt's last synced block, or 0, and keeps that time from now on."""
        with self._commit_lock:
            if attempt not in self._durable_marks:
                position = self.position(attempt)
                mark = read_mark(
                    self._paths.copy_marks(self._worker, attempt), position.stdout + position.stderr
                )
                with self._state_lock:
                    self._marks[attempt] = self._durable_marks[attempt] = mark
            return self._durable_marks[attempt].time_ns

    def files_needed(self, size: int) -> int:
        """Estimates how many new log and index files appending `size` bytes would create."""
        return 2 * ((self._size + size) // self._max_file_size)

    def take_removed(self) -> tuple[int, int]:
        """Returns the bytes and files deleted since the last call, to stay within logging.maxFiles."""
        with self._state_lock:
            removed = self._removed_bytes, self._removed_files
            self._removed_bytes = self._removed_files = 0
        return removed

    def append(self, attempt: int, blocks: Blocks, payload: bytes | bytearray, start: int = 0) -> None:
        """Writes blocks without syncing them. Their bytes are `payload[start:]`, back to back."""
        with self._append_lock:
            self._check_usable()
            indexed = self._index(attempt, blocks)
            try:
                if self._fd < 0:
                    self._reopen()
                if not self.may_rotate(len(payload) - start + indexed.longest_line):
                    self._write(attempt, indexed, memoryview(payload)[start:])
                    return
                if self._index_is_full():
                    self._rotate()
                for block in map(Block.of, blocks):
                    start = self._write_across_files(attempt, block, payload, start)
            except OSError as error:
                self._failure = error
                raise

    def commit(self) -> None:
        disk.run_steps(self.commit_steps())

    def commit_steps(self) -> disk.Steps:
        """Like `commit`, but any thread may take each step. Other commits and rotations wait meanwhile."""
        with self._commit_lock:
            yield from self._commit_pending()
            self._close_if_idle()

    def close(self) -> None:
        """Closes the log file without committing."""
        with self._append_lock, self._commit_lock:
            self._failure = self._failure or OSError("the log was closed")
            fd, self._fd = self._fd, -1
            if fd < 0:
                return
            with suppress(OSError):
                # The next writer starts a new file, so remove the uncommitted bytes, which are sent again.
                if isinstance(self._failure, LogModifiedError):
                    disk.truncate_to(fd, self._durable_size)
            os.close(fd)

    def _commit_pending(self) -> disk.Steps:
        self._check_usable()
        with self._state_lock:
            entries, self._pending = self._pending, bytearray()
            written, marks, size = dict(self._written), dict(self._marks), self._size
        if entries:
            try:
                yield from self._sync(entries, marks, size)
            except OSError as error:
                self._failure = error
                raise
            self._durable, self._durable_size, self._durable_marks = written, size, marks

    def _sync(self, entries: bytearray, marks: dict[int, Mark], size: int) -> disk.Steps:
        yield self._fd
        try:
            log, fd = os.stat(self._log_path), os.open(self._index_path, os.O_WRONLY)
        except FileNotFoundError:
            raise self._modified_error() from None
        try:
            indexed = os.lseek(fd, 0, os.SEEK_END)
            if _identity(log) != self._identity or log.st_size < size or indexed != self._index_size:
                raise self._modified_error()
            for attempt, mark in marks.items() - self._durable_marks.items():
                write_marks(self._paths.copy_marks(self._worker, attempt), self._durable_marks[attempt], mark)
            step = _ENTRIES_PER_SYNC * index.ENTRY_SIZE
            for first in range(0, len(entries), step):
                part = memoryview(entries)[first : first + step]
                disk.write_at(fd, part, self._index_size)
                yield fd
                self._index_size += len(part)
        finally:
            os.close(fd)

    def _open(self, number: int) -> None:
        """Makes a log file the current one, and creates it if need be."""
        log = self._paths.log(self._worker, number)
        previous, self._fd = self._fd, os.open(log, _LOG_FLAGS | os.O_CREAT, disk.FILE_MODE)
        self._durable_size = 0
        if previous >= 0:
            os.close(previous)
        self._log_path, self._index_path = str(log), str(self._paths.index(self._worker, number))
        self._identity = _identity(os.fstat(self._fd))

    def _reopen(self) -> None:
        try:
            fd = os.open(self._log_path, _LOG_FLAGS)
        except FileNotFoundError:
            raise self._modified_error() from None
        try:
            if _identity(os.fstat(fd)) != self._identity:
                raise self._modified_error()
        except OSError:
            os.close(fd)
            raise
        self._fd = fd

    def _close_if_idle(self) -> None:
        """Never closes a file with unsynced bytes: the kernel may forget an error in writing those."""
        if not self._append_lock.acquire(blocking=False):
            return
        try:
            if self._fd >= 0 and not self._pending and not self._failure:
                fd, self._fd = self._fd, -1
                # All its bytes are synced, so an error here loses nothing.
                with suppress(OSError):
                    os.close(fd)
        finally:
            self._append_lock.release()

    def _index_is_full(self) -> bool:
        # Allow some extra entries in the middle of a line, so that the file can end at a line end.
        slack = MAX_ENTRIES // 16 if self._mid_line else 0
        return self._entries >= MAX_ENTRIES + slack

    def _check_usable(self) -> None:
        if self._failure:
            raise type(self._failure)(*self._failure.args)

    def _modified_error(self) -> LogModifiedError:
        return LogModifiedError(
            f"Someone has changed {self._paths.log(self._worker, self._number)}, or its index"
        )

    def _index(self, attempt: int, blocks: Blocks) -> Indexed:
        streams = [self._written.get((attempt, stream), _NO_PROGRESS) for stream in _STREAMS]
        return index_blocks(attempt, blocks, streams, self._size, self._time_ns)

    def _write_across_files(self, attempt: int, block: Block, payload: bytes | bytearray, start: int) -> int:
        if block.lost:
            self._write(attempt, self._index(attempt, [block]), b"")
            return start
        if self._size and block.line_length > self._max_file_size - self._size:
            self._rotate()
        offset, end = block.offset, start + block.length
        while start < end:
            limit = start + self._max_file_size - self._size
            cut = end if end <= limit else payload.rfind(b"\n", start, max(start, limit)) + 1
            if not cut and self._size:
                self._rotate()
                continue
            # Only a line longer than a whole file is cut in the middle.
            cut = cut or limit
            piece = block._replace(offset=offset, length=cut - start)
            self._write(attempt, self._index(attempt, [piece]), memoryview(payload)[start:cut])
            offset, start = piece.end, cut
        return end

    def _write(self, attempt: int, indexed: Indexed, data: bytes | memoryview) -> None:
        if data:
            self._write_at_end(data)
            self._mid_line = data[-1:] != b"\n"
        with self._state_lock:
            self._pending += indexed.entries
            self._size, self._time_ns = indexed.file_size, indexed.time_ns
            self._entries += len(indexed.entries) // index.ENTRY_SIZE
            for stream, progress in zip(_STREAMS, indexed.streams, strict=True):
                if progress.end:
                    self._written[attempt, stream] = progress
            if indexed.entries and attempt in self._marks:
                self._marks[attempt] = Mark(sum(each.end for each in indexed.streams), indexed.block_time_ns)

    def _write_at_end(self, data: bytes | memoryview) -> None:
        # Use lseek, since on NFS fstat waits for earlier writes to finish.
        if os.lseek(self._fd, 0, os.SEEK_END) != self._size:
            raise self._modified_error()
        disk.write_at(self._fd, data, self._size)
        if (size := os.lseek(self._fd, 0, os.SEEK_END)) != self._size + len(data):
            # Undo the write, which may have landed at offsets that the index assigns to other bytes.
            os.ftruncate(self._fd, max(0, size - len(data)))
            raise self._modified_error()

    def _advance(self, entry: IndexEntry) -> None:
        key = (entry.attempt, entry.stream)
        lost = 0 if entry.kind is BlockKind.DATA else entry.length
        self._written[key] = Progress(entry.stream_end, self._written.get(key, _NO_PROGRESS).lost + lost)
        self._size, self._time_ns = entry.file_end, entry.time_ns

    def _rotate(self) -> None:
        with self._commit_lock:
            disk.run_steps(self._commit_pending())
            self._begin_file(self._number + 1)

    def _begin_file(self, number: int) -> None:
        # Skip files that have bytes: they have lost their index, since a crash leaves only an empty file.
        while LOCAL.size(self._paths.log(self._worker, number)):
            number += 1
        self._open(number)
        disk.sync_folder(self._paths.logs)
        carried = b"".join(
            index.encode(
                IndexEntry(self._time_ns, 0, progress.end, progress.lost, attempt, stream, BlockKind.CARRY)
            )
            for (attempt, stream), progress in sorted(self._written.items())
        )
        disk.replace_file(self._paths.index(self._worker, number), carried)
        self._number, self._size, self._index_size, self._entries = number, 0, len(carried), 0
        self._remove_old_files()

    def _remove_old_files(self) -> None:
        while self._max_files and self._oldest <= self._number - self._max_files:
            oldest = self._worker, self._oldest
            for path in (self._paths.index(*oldest), self._paths.log(*oldest)):
                with suppress(FileNotFoundError):
                    size = path.stat().st_size
                    path.unlink()
                    with self._state_lock:
                        self._removed_bytes += size
                        self._removed_files += 1
            self._oldest += 1

    def _recover(self, known: Mapping[int, Position]) -> None:
        paths, worker = self._paths, self._worker
        folder = paths.index_folder(worker)
        for parent in (paths.logs, paths.indexes):
            if not parent.exists():
                disk.make_folder(parent)
        if not folder.exists():
            folder.mkdir()
        self._number = -1
        if numbers := index_numbers(os.listdir(folder)):
            # Start one file earlier, in case of a crash between deleting an index and deleting its log.
            self._oldest, self._number = max(0, numbers[0] - 1), numbers[-1]
            self._recover_index()
        # Entries are written only after the names of the index and its folder have been synced.
        if not self._entries:
            disk.sync_folder(paths.indexes)
            if numbers:
                disk.sync_folder(folder)
        following = paths.log(worker, self._number + 1)
        if self._catch_up(known) or LOCAL.size(following):
            # An index was truncated or deleted. The bytes that it covered were acknowledged, and must stay.
            self.found_damage = True
            self._begin_file(max([self._number, *log_numbers(paths, worker)]) + 1)
        elif not numbers:
            self._begin_file(0)
        elif LOCAL.size(paths.log(worker, self._number)) < self._size:
            self.found_damage = True
            self._begin_file(self._number + 1)
        else:
            following.unlink(missing_ok=True)
            self._open(self._number)
            # Sync the unlink now: there may be no later sync, and a power cut would bring the file back.
            disk.sync_folder(paths.logs)
            self._cut_to_index()
            self._remove_old_files()

    def _catch_up(self, known: Mapping[int, Position]) -> bool:
        """Advances the streams to the `known` positions. Returns whether the index was behind any of them."""
        behind = False
        for attempt, position in known.items():
            out, err = (self._written.get((attempt, stream), _NO_PROGRESS) for stream in Stream)
            if position.stdout > out.end or position.stderr > err.end:
                behind = True
                # Only the sum of the two streams' gaps is known, and only that is used.
                lost_out = max(0, min(position.stdout, position.lost - err.lost))
                self._written[attempt, Stream.STDOUT] = Progress(max(position.stdout, out.end), lost_out)
                self._written[attempt, Stream.STDERR] = Progress(
                    max(position.stderr, err.end), position.lost - lost_out
                )
        return behind

    def _recover_index(self) -> None:
        """Replays and syncs the last index, whose entries may be unsynced and will now be acknowledged."""
        with disk.opened(self._paths.index(self._worker, self._number), os.O_RDWR) as fd:
            # The first read is short, since the carries at the start keep a chunk from being summed up.
            count = _ENTRIES_IN_FIRST_READ
            while chunk := os.pread(fd, count * index.ENTRY_SIZE, self._index_size):
                count = _ENTRIES_PER_READ
                intact = self._replay(chunk)
                self._index_size += intact
                if intact < len(chunk):
                    os.ftruncate(fd, self._index_size)
            # Rewrite the last entries: a failed sync leaves pages that look clean but never reach the disk.
            start = max(0, self._index_size - _ENTRIES_PER_SYNC * index.ENTRY_SIZE)
            disk.write_at(fd, os.pread(fd, self._index_size - start, start), start)
            disk.sync_data(fd)

    def _replay(self, chunk: bytes) -> int:
        """Advances past the chunk's intact entries, and returns their size."""
        summary = index.last_of_each_stream(chunk)
        entries = summary or list(index.decode(chunk))
        for entry in entries:
            self._advance(entry)
        count = len(chunk) // index.ENTRY_SIZE if summary else len(entries)
        self._entries += count - sum(entry.kind is BlockKind.CARRY for entry in entries)
        return count * index.ENTRY_SIZE

    def _cut_to_index(self) -> None:
        disk.truncate_to(self._fd, self._size)
        # Sync the truncation now: there may be no later commit, and a power cut would bring the bytes back.
        disk.sync_data(self._fd)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
