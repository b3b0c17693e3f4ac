"""One worker's spool, wire and writer, driven step by step. Sizes are tiny, so that every limit is met."""

import contextlib
import errno
import itertools
import os
import random
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Self
from unittest import mock

from jobscribe.common.blocks import Piece, Stream
from jobscribe.record import index
from jobscribe.record.layout import RunPaths, index_numbers
from jobscribe.record.writer import LogWriter
from jobscribe.spool.cutter import PARTIAL_LINE_NS, BlockCutter
from jobscribe.spool.folder import SpoolFolder
from jobscribe.wire import data
from tests.spool.power import Killed, Power
from tests.spool.spooling import Spooler
from tests.stack import log_files

MAX_BLOCK = 24
SEGMENT = 64
FAULTS = {
    "kill": Killed,
    "power cut": Killed,
    "full": lambda: OSError(errno.ENOSPC, "full"),
    "failed sync": lambda: OSError(errno.EIO, "failed"),
}


@dataclass
class _Attempt:
    spooler: Spooler
    folder: SpoolFolder
    # Each stream's length at each pause of the program.
    paused_at: set[tuple[Stream, int]] = field(default_factory=set)
    dropped: set[tuple[str, int]] = field(default_factory=set)
    acknowledged: tuple[int, int] = (0, 0)


class World:
    def __init__(
        self,
        *,
        file_size: int,
        max_files: int,
        seed: int,
        skips_sync: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._file_size, self._max_files = file_size, max_files
        self._chance = random.Random(seed)
        self._cleanup = enter = contextlib.ExitStack()
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        self._root = Path(enter.enter_context(tempfile.TemporaryDirectory(dir=memory)))
        self._paths = RunPaths(self._root, "job", "20250101-000000-a")
        self._paths.logs.mkdir(parents=True)
        self._paths.indexes.mkdir()
        self._power = enter.enter_context(
            contextlib.closing(Power(self._paths.folder, self._chance, skips_sync))
        )
        self._now = 10**18
        clock = SimpleNamespace(time_ns=lambda: self._now, monotonic=lambda: self._now / 1e9)
        enter.enter_context(mock.patch("jobscribe.spool.cutter.time", clock))
        for module in ("spool.cutter", "wire.data", "record.indexing"):
            enter.enter_context(mock.patch(f"jobscribe.{module}.MAX_BLOCK", MAX_BLOCK))
        self._attempts: list[_Attempt] = []
        self._writer: LogWriter | None = None
        self._cutter: BlockCutter | None = None
        self._cutting: Iterator[list[Piece]] = iter(())
        self._in_flight: deque[bytes] = deque()
        self._fault = ""
        self.faults = 0
        self._begin_attempt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lose_writer()
        self._cleanup.close()

    def write(self, stream: Stream, length: int, line_length: int) -> None:
        """Writes random letters, so that misplaced bytes are noticed."""
        letters = b"abcdefghijklmnopqrstuvwxyz"
        text = bytes(
            self._chance.choice(letters) if self._chance.randrange(line_length) else 10 for _ in range(length)
        )
        self._now += 1
        self._attempts[-1].spooler.write(stream, text, self._now)

    def pause(self) -> None:
        self._now += PARTIAL_LINE_NS + 1
        self._attempts[-1].paused_at |= set(zip(Stream, self._attempts[-1].spooler.lengths, strict=True))

    def drop(self, series: str) -> None:
        attempt = self._attempts[-1]
        attempt.dropped |= {(series, offset) for offset in attempt.spooler.drop_oldest(series)}

    def send(self, frames: int) -> None:
        """Sends frames. As in the sidecar, the cutter stays suspended mid-cut while other steps happen."""
        with self._on_volume():
            self._connect()
            for _ in range(frames):
                if not (batch := next(self._cutting, None)):
                    self._cutting = data.batches(self._cutter.cut(), MAX_BLOCK)
                    batch = next(self._cutting, None)
                if batch:
                    self._in_flight.append(b"".join(data.encode(batch, urgent=False)))

    def receive(self, frames: int) -> None:
        with self._on_volume():
            for _ in range(min(frames, len(self._in_flight))):
                self._append(self._in_flight.popleft())

    def ship(self, frames: int) -> None:
        self.send(frames)
        self.receive(frames)

    def commit(self, acknowledge: bool) -> None:
        with self._on_volume():
            self._connect()
            self._writer.commit()
        if acknowledge and self._cutter:
            self._acknowledge()

    def disconnect(self) -> None:
        """Drops the connection. This also models a killed sidecar, whose only state is the connection's."""
        self._cutter, self._cutting = None, iter(())
        self._in_flight.clear()

    def arm(self, fault: str, steps: int) -> None:
        self._fault = fault
        self._power.fail_after(steps, FAULTS[fault]())

    def crash(self, power_cut: bool) -> None:
        self._lose_writer()
        if power_cut:
            self._power.cut()

    def restart_program(self) -> None:
        self._seal()
        self._begin_attempt()

    def finish(self) -> None:
        self._seal()
        self._power.fail_after(0, None)
        self._check_volume()
        # A sealed log is never opened again, so it must be correct without recovery. Only a file that
        # maxFiles removed may reappear.
        self.crash(power_cut=True)
        if not self._max_files:
            self._check_volume()
        with self._on_volume():
            self._connect()
        self._check_volume()

    def _begin_attempt(self) -> None:
        spooler = Spooler(self._root / f"start-{len(self._attempts)}", SEGMENT)
        folder = self._cleanup.enter_context(contextlib.closing(SpoolFolder(spooler.folder)))
        self._attempts.append(_Attempt(spooler, folder))

    def _seal(self) -> None:
        lengths = self._attempts[-1].spooler.lengths
        sealed = False
        while not sealed:
            with self._on_volume():
                self._connect()
                while self._in_flight:
                    self._append(self._in_flight.popleft())
                for batches in (self._cutting, data.batches(self._cutter.cut(lengths), MAX_BLOCK)):
                    for batch in batches:
                        self._append(b"".join(data.encode(batch, urgent=False)))
                self._writer.commit()
                sealed = True
        self._acknowledge()
        assert self._attempts[-1].acknowledged == lengths
        self.disconnect()

    @contextlib.contextmanager
    def _on_volume(self) -> Iterator[None]:
        try:
            with self._power.watching():
                yield
        except (Killed, OSError) as error:
            assert isinstance(error, Killed) or error.strerror in ("full", "failed"), error
            self.faults += 1
            self.crash(power_cut=self._fault == "power cut")

    def _lose_writer(self) -> None:
        self.disconnect()
        if self._writer:
            self._writer.close()
        self._writer = None

    def _connect(self) -> None:
        if self._cutter:
            return
        if not self._writer:
            self._writer = LogWriter(self._paths, 0, max_file_size=self._file_size, max_files=self._max_files)
        self._writer.commit()
        for number, attempt in enumerate(self._attempts):
            position = self._writer.position(number)
            safe = zip(position, attempt.acknowledged, strict=False)
            assert all(now >= before for now, before in safe), "acknowledged bytes are gone"
        folder = self._attempts[-1].folder
        self._cutter = BlockCutter(
            folder,
            position[:2],
            max_partial_line=self._file_size,
            in_pipe=lambda _: False,
            frame_size=MAX_BLOCK,
        )
        self._acknowledge()

    def _acknowledge(self) -> None:
        attempt = self._attempts[-1]
        attempt.acknowledged = self._writer.position(len(self._attempts) - 1)[:2]
        self._cutter.free(attempt.acknowledged)

    def _append(self, frame: bytes) -> None:
        _, blocks, start = data.decode(frame)
        self._writer.append(len(self._attempts) - 1, blocks, frame, start)

    def _check_volume(self) -> None:
        numbers = index_numbers(os.listdir(self._paths.index_folder(0)))
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
        assert len(numbers) == min(self._max_files or numbers[-1] + 1, numbers[-1] + 1)
        logs = [self._paths.log(0, number) for number in numbers]
        assert sorted(self._paths.logs.iterdir()) == sorted(logs)

        files = log_files(self._paths)
        ends = {(e.attempt, e.stream): e.stream_end for e in files[0][1] if e.kind is index.BlockKind.CARRY}
        for contents, entries in files:
            assert len(contents) <= self._file_size
            offset = 0
            for entry in entries:
                key = entry.attempt, entry.stream
                assert (entry.file_offset, entry.stream_offset) == (offset, ends.get(key, 0)), "out of order"
                offset, ends[key] = entry.file_end, entry.stream_end
                self._check_entry(entry, contents[entry.file_offset : offset])
            assert offset == len(contents), "a file holds bytes that no entry names"
        for number, attempt in enumerate(self._attempts):
            assert tuple(ends.get((number, stream), 0) for stream in Stream) == attempt.spooler.lengths

        entries = [
            (n, e) for n, (_, entries) in enumerate(files) for e in entries if e.kind is index.BlockKind.DATA
        ]
        for (file, entry), (next_file, following) in itertools.pairwise(entries):
            assert entry.time_ns <= following.time_ns
            if (file, entry.attempt, entry.stream) != (next_file, following.attempt, following.stream):
                assert self._may_break(entry), f"a line was cut into after {entry}"

    def _check_entry(self, entry: index.IndexEntry, stored: bytes) -> None:
        attempt, span = self._attempts[entry.attempt], range(entry.stream_offset, entry.stream_end)
        if entry.kind is index.BlockKind.GAP:
            assert all((entry.stream.label, offset) in attempt.dropped for offset in span), "a needless gap"
        else:
            assert stored == attempt.spooler.printed(entry.stream)[span.start : span.stop], "the wrong bytes"

    def _may_break(self, entry: index.IndexEntry) -> bool:
        """Whether a line may be split here: it is longer than a file, was left unfinished, or has a gap."""
        attempt, at = self._attempts[entry.attempt], entry.stream_end
        printed = attempt.spooler.printed(entry.stream)
        start, end = printed.rfind(b"\n", 0, at) + 1, printed.find(b"\n", at) + 1 or len(printed) + 1
        return (
            start == at
            or end - start > self._file_size
            or any((entry.stream, offset) in attempt.paused_at for offset in range(start + 1, end))
            or end > len(printed)
            or any((entry.stream.label, offset) in attempt.dropped for offset in range(start, end))
        )
