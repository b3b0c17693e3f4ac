"""Reads one worker's index, and makes placeholder entries for log bytes that a damaged index lacks.

A placeholder has UNKNOWN_ATTEMPT and the time of the last real entry before it, so readers treat it like any
other entry. A live log always runs a little ahead of its index, and crash recovery may truncate that part. So
bytes get placeholders only once no writer can change them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jobscribe.common.blocks import MAX_BLOCK, Stream
from jobscribe.record.index import ENTRY_SIZE, BlockKind, IndexEntry, Row, decode, decode_rows
from jobscribe.record.layout import RunPaths, index_numbers
from jobscribe.record.open_files import OpenFiles

UNKNOWN_ATTEMPT = 2**32 - 1
# How many of an index's last entries are cached. A short --tail reads them several times.
_END_ENTRIES = 5


def is_placeholder(entry: IndexEntry) -> bool:
    return entry.attempt == UNKNOWN_ATTEMPT


@dataclass
class RunFacts:
    """What is known of a run's logs without their indexes. All workers share it, and `-f` refreshes it."""

    max_files: int = 0
    # Nothing writes to the logs any more.
    is_over: bool = False
    # This is a copy of a run that had not ended. Files arrive oldest first, each log before its index.
    is_partial_copy: bool = False
    # No byte is later than this.
    latest_ns: int = 0
    # By worker, the numbers of its log files, and how many bytes its attempts are known to have stored.
    log_numbers: Mapping[int, Sequence[int]] = field(default_factory=dict)
    stored: Mapping[int, int] = field(default_factory=dict)


class _Unindexed(NamedTuple):
    """The bytes from `start` to `stop` of a file, covered by `slots` placeholders from entry `first`."""

    file: int
    first: int
    slots: int
    start: int
    stop: int
    time_ns: int

    def has_entry(self, file: int, number: int) -> bool:
        return file == self.file and self.first <= number < self.first + self.slots

    def placeholder(self, number: int, stored: int) -> IndexEntry:
        """Returns entry `number` of the file, given the bytes in all earlier files."""
        size, slot = self.stop - self.start, number - self.first
        start = self.start + size * slot // self.slots
        length = self.start + size * (slot + 1) // self.slots - start
        return IndexEntry(
            self.time_ns, start, stored + start, length, UNKNOWN_ATTEMPT, Stream.STDOUT, BlockKind.DATA
        )


class _End(NamedTuple):
    """The last entries of a file, from entry `first`."""

    generation: int
    file: int
    first: int
    entries: list[IndexEntry]


class _FileStart(NamedTuple):
    # The bytes in all earlier files, and the latest time in them.
    stored: int
    time_ns: int


class LogIndex:
    def __init__(self, paths: RunPaths, worker: int, files: OpenFiles, facts: RunFacts) -> None:
        self._worker, self._files, self.facts = worker, files, facts
        self._storage = paths.storage
        # Plain strings: a follower of a thousand workers builds these paths ten times a second.
        self._folder = str(paths.index_folder(worker))
        self._log_stem = str(paths.log(worker, 0)).removesuffix("0")
        self._starts: dict[int, _FileStart] = {}
        self._last_unindexed: _Unindexed | None = None
        self._end: _End | None = None
        # The last result of `head`, after its file's number. It is final once a non-CARRY entry follows.
        self._last_head: tuple[int, int, int] | None = None

    @property
    def expected(self) -> int:
        """The bytes that the worker has stored at least, according to its attempts' records."""
        return self.facts.stored.get(self._worker, 0)

    def path(self, file: int) -> str:
        return f"{self._folder}/{file}.idx"

    def log_path(self, file: int) -> str:
        return f"{self._log_stem}{file}"

    def log_size(self, file: int) -> int:
        return self._storage.size(self.log_path(file))

    def has_log(self, file: int) -> bool:
        return self._storage.exists(self.log_path(file))

    def has_index(self, file: int) -> bool:
        return self._storage.exists(self.path(file))

    def numbers(self) -> list[int]:
        indexed = self.indexed_numbers()
        lacking = set(self.facts.log_numbers.get(self._worker, ())).difference(indexed)
        return sorted([*indexed, *filter(self.count, lacking)]) if lacking else indexed

    def stored_count(self, file: int) -> int:
        return self._storage.size(self.path(file)) // ENTRY_SIZE

    def whole_end(self, file: int) -> tuple[int, IndexEntry] | None:
        """Returns an index's length and last entry, if that ends just where the log does. It usually does."""
        size, count = self.log_size(file), self.stored_count(file)
        first = max(0, count - _END_ENTRIES)
        entries = self._read_entries(file, first, count - first)
        if not entries or len(entries) < count - first or entries[-1].file_end != size:
            return None
        self._end = _End(self._files.generation, file, first, entries)
        return count, entries[-1]

    def count(self, file: int) -> int:
        tail = self._unindexed_end(file)
        return tail.first + tail.slots if tail else self.stored_count(file)

    def has_unindexed_end(self, file: int) -> bool:
        return self._unindexed_end(file) is not None

    def intact_end(self, file: int) -> tuple[int, int]:
        """Returns the number of entries up to the last intact one, and the bytes that they cover."""
        count, last = self._last_intact(file, self.stored_count(file))
        return count, last.file_end if last else 0

    def is_rotated(self, file: int) -> bool:
        """Whether maxFiles has removed a file, or is about to."""
        if not self.facts.max_files:
            return False
        listed = self.facts.log_numbers.get(self._worker, ())
        return file <= max([0, *listed, *self.indexed_numbers()]) - self.facts.max_files

    def entries(self, file: int, first: int, count: int) -> list[IndexEntry]:
        found = self._read_entries(file, first, count)
        while len(found) < count and (unindexed := self._unindexed_at(file, first + len(found))):
            stored, stop = self.head(file)[1], min(first + count, unindexed.first + unindexed.slots)
            found += [unindexed.placeholder(number, stored) for number in range(first + len(found), stop)]
            found += self._read_entries(file, first + len(found), count - len(found))
        return found

    def intact_rows(self, file: int, first: int, count: int) -> list[Row]:
        """Like `entries`, but much faster. Returns nothing if any of the entries is damaged or missing."""
        return decode_rows(self._files.read(self.path(file), first * ENTRY_SIZE, count * ENTRY_SIZE), count)

    def head(self, file: int) -> tuple[int, int]:
        """Returns the number of CARRY entries that start an index, and the bytes in all earlier files."""
        if self._last_head and self._last_head[0] == file:
            return self._last_head[1:]
        carried, stored, is_whole = self._carries(file)
        return carried, stored if is_whole else max(stored, self._start_of(file).stored)

    def indexed_numbers(self) -> list[int]:
        return index_numbers(self._storage.names(self._folder))

    def _read_entries(self, file: int, first: int, count: int) -> list[IndexEntry]:
        if (end := self._end) and end.file == file and end.generation == self._files.generation:
            start = first - end.first
            if 0 <= start <= len(end.entries) - count:
                return end.entries[start : start + count]
        return list(decode(self._files.read(self.path(file), first * ENTRY_SIZE, count * ENTRY_SIZE)))

    def _carries(self, file: int) -> tuple[int, int, bool]:
        """Returns the CARRY entries' count and bytes, and whether no CARRY entry can be missing."""
        carried = stored = 0
        while batch := self._read_entries(file, carried, 4 if file else 1):
            for entry in batch:
                if entry.kind is not BlockKind.CARRY:
                    self._last_head = file, carried, stored
                    return carried, stored, True
                carried += 1
                stored += entry.stream_offset - entry.length
        return carried, stored, not file

    def _last_intact(self, file: int, before: int) -> tuple[int, IndexEntry | None]:
        """Finds the last intact entry before entry `before`. Returns its number plus one, and the entry."""
        for count in range(before, 0, -1):
            for entry in self._read_entries(file, count - 1, 1):
                return count, entry
        return 0, None

    def _unindexed_at(self, file: int, number: int) -> _Unindexed | None:
        if self._last_unindexed and self._last_unindexed.has_entry(file, number):
            return self._last_unindexed
        for later in range(number, self.stored_count(file)):
            for after in self._read_entries(file, later, 1):
                if later == number:
                    # The entry has been written since the caller tried to read it.
                    return None
                first, last = self._last_intact(file, number)
                start, time_ns = (last.file_end, last.time_ns) if last else (0, self._start_of(file).time_ns)
                self._last_unindexed = _Unindexed(
                    file, first, later - first, start, after.file_offset, time_ns
                )
                return self._last_unindexed
        tail = self._unindexed_end(file)
        return tail if tail and tail.has_entry(file, number) else None

    def _unindexed_end(self, file: int) -> _Unindexed | None:
        # The size is read first, since the writer finishes an index before it begins the next file.
        if not (stop := self._final_size(file)):
            return None
        first, last = self._last_intact(file, self.stored_count(file))
        start = last.file_end if last else 0
        # Rotation removes an index just before its log.
        if stop <= start or (not self.facts.is_over and self.is_rotated(file)):
            return None
        time_ns = last.time_ns if last else self._start_of(file).time_ns
        return _Unindexed(file, first, -((start - stop) // MAX_BLOCK), start, stop, time_ns)

    def _final_size(self, file: int) -> int:
        """Returns how many bytes of a log file no writer will change, judged without the file's index."""
        if self.facts.is_over or self.log_size(file + 1) or self.has_index(file + 1):
            return self.log_size(file)
        size = self.log_size(file)
        # A writer makes an index before the first byte of its log.
        if not self.facts.is_partial_copy and not self.has_index(file):
            return size
        return max(0, min(size, self.expected - self.head(file)[1])) if self.expected else 0

    def _start_of(self, file: int) -> _FileStart:
        """Works out from the neighbouring files what a file's CARRY entries should say."""
        if file in self._starts:
            return self._starts[file]
        numbers = sorted({file, *self.indexed_numbers(), *self.facts.log_numbers.get(self._worker, ())})
        first = last = numbers.index(file)
        while first and (first == last or not self._knows_start(numbers[first])):
            first -= 1
        start = self._starts.get(numbers[first]) or _FileStart(self._stored_before(numbers[first:]), 0)
        for number in numbers[first:last]:
            self._starts[number] = start
            entry = self._last_intact(number, self.stored_count(number))[1]
            stored = max(start.stored, self._carries(number)[1]) + self._extent(number)
            start = _FileStart(stored, entry.time_ns if entry else start.time_ns)
        self._starts[file] = start
        return start

    def _knows_start(self, file: int) -> bool:
        return file in self._starts or self._carries(file)[2]

    def _stored_before(self, numbers: list[int]) -> int:
        """Returns the bytes before the first of these files, counting back from the first usable index."""
        size = 0
        for number in numbers:
            carried, stored, is_whole = self._carries(number)
            if carried or is_whole:
                return max(0, stored - size)
            size += self._extent(number)
        return max(0, self.expected - size)

    def _extent(self, file: int) -> int:
        return max(self.intact_end(file)[1], self.log_size(file))
