"""Walks one worker's indexes and reads the bytes that they name.

Rotation may remove a file between any two calls, so a missing file reads as an empty one. The caller sees the
loss as a jump in `Position.stored`.
"""

import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress

from jobscribe.record.index import ENTRY_SIZE, Entry, Kind, decode
from jobscribe.record.layout import RunPaths, index_numbers
from jobscribe.record.reading.events import Position

BEGINNING = Position(0, 0, 0)
_MAX_OPEN_FILES = 64


class OpenFiles:
    """The files read last, kept open. A thousand workers share these few."""

    def __init__(self) -> None:
        self._open: dict[str, int] = {}

    def read(self, path: str, offset: int, length: int) -> bytes:
        descriptor = self._open.pop(path, None)
        if descriptor is None:
            if len(self._open) >= _MAX_OPEN_FILES:
                os.close(self._open.pop(next(iter(self._open))))
            try:
                descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
            except FileNotFoundError:
                return b""
        self._open[path] = descriptor
        return os.pread(descriptor, length, offset)

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])


class WorkerLog:
    def __init__(self, paths: RunPaths, worker: int, files: OpenFiles, batch: int = 256) -> None:
        self.worker = worker
        self._files = files
        self._batch = batch
        # Plain strings: a follower of a thousand workers builds these paths ten times a second.
        self._index_folder = str(paths.index_folder(worker))
        self._log_stem = str(paths.log(worker, 0)).removesuffix("0")

    def numbers(self) -> list[int]:
        try:
            return index_numbers(os.listdir(self._index_folder))
        except FileNotFoundError:
            return []

    def read(self, file: int, offset: int, length: int) -> bytes | None:
        data = self._files.read(f"{self._log_stem}{file}", offset, length)
        return data if len(data) == length else None

    def count(self, file: int) -> int:
        with suppress(FileNotFoundError):
            return os.stat(self._index(file)).st_size // ENTRY_SIZE
        return 0

    def end(self) -> Position:
        while numbers := self.numbers():
            found = self.end_of(numbers[-1])
            if os.path.exists(self._index(found.file)):
                return found
        return BEGINNING

    def end_of(self, file: int) -> Position:
        """The place after a file's last intact entry."""
        for count in range(self.count(file), 0, -1):
            if found := self.position(file, count):
                return found
        return Position(file, 0, 0)

    def has_more(self, position: Position) -> bool:
        """A cheap look for anything new. It may say yes in vain."""
        count = self.count(position.file)
        if count == 0:
            return os.path.exists(self._index_folder)
        return count != position.entry or os.path.exists(self._index(position.file + 1))

    def position(self, file: int, number: int) -> Position | None:
        """The place before an entry, or None if the index does not reach so far."""
        before = self._entries(file, number - 1, 1) if number else []
        if number and not before:
            return None
        return Position(file, number, self._head(file)[1] + (before[0].file_end if before else 0))

    def find_time(self, time_ns: int) -> Position:
        """The place before the first block that came at or after a time."""
        numbers = self.numbers()

        def reaches(file: int) -> bool:
            last = self._entries(file, max(self.end_of(file).entry - 1, 0), 1)
            return bool(last) and last[0].time_ns >= time_ns

        if not numbers:
            return BEGINNING
        file = numbers[bisect_left(numbers, True, hi=len(numbers) - 1, key=reaches)]
        carried = self._head(file)[0]

        def is_late(number: int) -> bool:
            return all(entry.time_ns >= time_ns for entry in self._entries(file, number, 1))

        number = bisect_left(range(self.end_of(file).entry), True, lo=carried, key=is_late)
        return self.position(file, number) or BEGINNING

    def is_oldest(self, position: Position) -> bool:
        """Whether nothing that the files still hold comes before a place."""
        return self.numbers()[:1] == [position.file] and position.entry <= self._head(position.file)[0]

    def forward(self, start: Position, stop: Position) -> Iterator[tuple[Position, Entry]]:
        files = [start.file] if start.file == stop.file else self.numbers()
        for file in files:
            if not start.file <= file <= stop.file:
                continue
            base = self._head(file)[1]
            number = start.entry if file == start.file else 0
            count = stop.entry if file == stop.file else self.count(file)
            while number < count:
                batch = self._entries(file, number, min(self._batch, count - number))
                if not batch:
                    if self.count(file) <= number:
                        break
                    # One damaged entry costs one block.
                    number += 1
                for entry in batch:
                    yield Position(file, number, base + entry.file_offset), entry
                    number += 1

    def backward(self, before: Position, like: Entry | None = None) -> Iterator[tuple[Position, Entry]]:
        """Earlier blocks and gaps, latest first. With `like`, only those of that entry's stream."""
        for file in reversed(self.numbers()):
            if file > before.file:
                continue
            carried, base = self._head(file)
            number = before.entry if file == before.file else self.count(file)
            if like and any(
                _same_stream(carry, like) and carry.stream_offset == like.stream_offset
                for carry in self._entries(file, 0, carried)
            ):
                # The stream was silent throughout this file.
                continue
            step = 8
            while number > carried:
                first = max(carried, number - step)
                batch = self._entries(file, first, number - first)
                for place, entry in reversed(list(enumerate(batch, first))):
                    if like is None or _same_stream(entry, like):
                        yield Position(file, place, base + entry.file_offset), entry
                number, step = first, min(step * 2, 1024)

    def _index(self, file: int) -> str:
        return f"{self._index_folder}/{file}.idx"

    def _entries(self, file: int, first: int, count: int) -> list[Entry]:
        return list(decode(self._files.read(self._index(file), first * ENTRY_SIZE, count * ENTRY_SIZE)))

    def _head(self, file: int) -> tuple[int, int]:
        """How many CARRY entries open an index, and how many bytes the earlier files took."""
        carried = stored = 0
        while batch := self._entries(file, carried, 4):
            for entry in batch:
                if entry.kind is not Kind.CARRY:
                    return carried, stored
                carried += 1
                stored += entry.stream_offset - entry.length
        return carried, stored


def _same_stream(one: Entry, other: Entry) -> bool:
    return one.attempt == other.attempt and one.stream is other.stream
