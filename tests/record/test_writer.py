"""The writer's rules one by one. tests/spool/test_model.py crashes the writer at every step."""

import contextlib
import errno
import os
import random
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from jobscribe.common.blocks import Block, Stream
from jobscribe.record import index
from jobscribe.record.indexing import OutOfSequence
from jobscribe.record.layout import RunPaths
from jobscribe.record.writer import LogWriter, Position
from tests.open_files import open_paths
from tests.record.volumes import TestRun, files_of
from tests.spool.power import Power
from tests.stack import check_stream, log_files, numbers

OUT, ERR = Stream
# Written by the first release's writer. Never make it again: it stands for the volumes that users have.


@pytest.fixture
def paths(tmp_path: Path) -> RunPaths:
    return TestRun(tmp_path, namespace="test").paths


@contextlib.contextmanager
def opened(paths: RunPaths, size: int = 10, files: int = 0) -> Iterator[LogWriter]:
    with contextlib.closing(LogWriter(paths, 0, max_file_size=size, max_files=files)) as writer:
        yield writer


def write(writer: LogWriter, text: bytes, attempt: int = 0) -> None:
    writer.append(attempt, [Block(OUT, writer.position(attempt).stdout, len(text), 0)], text)
    writer.commit()


def contents(paths: RunPaths) -> list[bytes]:
    return [data for data, _ in log_files(paths)]


def test_files_end_at_line_ends_unless_a_line_is_longer_than_a_file(paths: RunPaths) -> None:
    with opened(paths) as writer:
        write(writer, b"one\ntwo\nthree\n0123456789abc\nend\n")

    assert contents(paths) == [b"one\ntwo\n", b"three\n", b"0123456789", b"abc\nend\n"]


def test_positions_outlive_the_files_that_max_files_removes(paths: RunPaths) -> None:
    with opened(paths, files=2) as writer:
        writer.append(0, [Block(ERR, 0, 7, 0, lost=True)], b"")
        write(writer, b"12345678\n" * 5, attempt=1)

    with opened(paths, files=2) as writer:
        assert (writer.position(0), writer.position(1)) == (Position(0, 7, 7), Position(45, 0, 0))
    assert sorted(os.listdir(paths.logs)) == ["worker-0.log.3", "worker-0.log.4"]


def test_a_frame_with_one_block_out_of_sequence_writes_nothing(paths: RunPaths) -> None:
    with opened(paths) as writer, pytest.raises(OutOfSequence):
        writer.append(0, [Block(OUT, 0, 1, 0), Block(OUT, 2, 1, 0)], b"ab")

    assert contents(paths) == [b""]


@pytest.mark.parametrize("seed", range(8))
def test_the_cut_on_recovery_survives_a_power_cut(paths: RunPaths, seed: int) -> None:
    with opened(paths) as writer:
        write(writer, b"safe\n")
        writer.append(0, [Block(OUT, 5, 3, 0)], b"hal")
    with contextlib.closing(Power(paths.folder, random.Random(seed), lambda _: False)) as power:
        with power.watching(), opened(paths) as writer:
            write(writer, b"half way\n")
        power.cut()

    assert contents(paths) == [b"safe\n", b"half way\n"]


@pytest.mark.parametrize("seed", range(8))
def test_a_file_that_a_kill_left_without_an_index_stays_away_after_a_power_cut(
    paths: RunPaths, seed: int
) -> None:
    with opened(paths) as writer:
        write(writer, b"safe\n")
    paths.log(0, 1).touch()
    with contextlib.closing(Power(paths.folder, random.Random(seed), lambda _: False)) as power:
        with power.watching(), opened(paths):
            pass
        power.cut()

    assert os.listdir(paths.logs) == ["worker-0.log.0"]


def test_a_truncation_in_the_middle_of_a_write_leaves_no_zeros_and_no_wrong_bytes(
    paths: RunPaths, monkeypatch: pytest.MonkeyPatch
) -> None:
    pwrite = os.pwrite

    def after_a_truncation(*given: Any) -> int:
        os.truncate(paths.log(0, 0), 0)
        return pwrite(*given)

    with opened(paths, size=100) as writer:
        write(writer, b"old\n")
        with monkeypatch.context() as patch, pytest.raises(OSError, match="Someone has changed"):
            patch.setattr(os, "pwrite", after_a_truncation)
            write(writer, b"a longer line\n")
    with opened(paths, size=100) as writer:
        write(writer, b"a longer line\n")

    assert contents(paths) == [b"", b"a longer line\n"]


@pytest.mark.parametrize("gone", ["worker-0", "worker-0/1.idx", "worker-0/[12].idx"])
def test_files_that_have_lost_their_indexes_are_not_written_over(paths: RunPaths, gone: str) -> None:
    with opened(paths) as writer:
        write(writer, b"file one\nfile two\n" + (b"" if gone.endswith("1.idx") else b"and three\n"))
    before = files_of(paths.logs)
    for path in paths.indexes.glob(gone):
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    with opened(paths) as writer:
        write(writer, b"new\n", attempt=1)

    assert files_of(paths.logs) == before | {f"worker-0.log.{len(before)}": b"new\n"}


def test_entries_whose_sync_failed_are_written_again_before_they_count(paths: RunPaths) -> None:
    with contextlib.closing(Power(paths.folder, random.Random(0), lambda _: False)) as power:
        with power.watching():
            with opened(paths) as writer:
                writer.append(0, [Block(OUT, 0, 5, 0)], b"text\n")
                # The data's sync, opening the index, and writing to it.
                power.fail_after(3, OSError(errno.EIO, "failed"))
                for _ in range(2):
                    with pytest.raises(OSError, match="failed"):
                        writer.commit()
            with opened(paths) as writer:
                assert writer.position(0).stdout == 5
        power.cut()

    assert check_stream(paths, b"text\n") == 0


def test_a_file_that_someone_emptied_is_left_for_a_new_one(paths: RunPaths) -> None:
    with opened(paths) as writer:
        write(writer, b"old\n")
    paths.log(0, 0).write_bytes(b"")
    with opened(paths) as writer:
        write(writer, b"new\n")

    assert contents(paths) == [b"", b"new\n"]


@pytest.mark.parametrize("lost", [True, False], ids=["gaps", "tiny blocks"])
def test_an_index_cannot_grow_without_bound(
    paths: RunPaths, monkeypatch: pytest.MonkeyPatch, lost: bool
) -> None:
    monkeypatch.setattr("jobscribe.record.writer.MAX_ENTRIES", 16)
    for connection in range(5):
        with opened(paths, size=1 << 20, files=2) as writer:
            for offset in range(connection * 12, connection * 12 + 12):
                writer.append(0, [Block(OUT, offset, 1, offset, lost)], b"" if lost else b"x")
            writer.commit()

    sizes = [path.stat().st_size // index.ENTRY_SIZE for path in paths.index_folder(0).iterdir()]
    assert len(sizes) == 2 and max(sizes) <= 16 + 2


def test_commits_may_run_beside_appends_and_rotations(paths: RunPaths) -> None:
    printed = numbers(3000)
    with opened(paths, size=2000) as writer:

        def append_all() -> None:
            for offset in range(0, len(printed), 7):
                text = printed[offset : offset + 7]
                writer.append(0, [Block(OUT, offset, len(text), offset)], text)

        appender = threading.Thread(target=append_all)
        appender.start()
        while appender.is_alive():
            writer.commit()
        writer.commit()

    assert check_stream(paths, printed) == 0


def test_the_log_is_open_only_while_it_has_unsynced_bytes(paths: RunPaths) -> None:
    def is_open() -> bool:
        return str(paths.log(0, 0)) in open_paths()

    with opened(paths) as writer:
        assert not is_open()
        writer.append(0, [Block(OUT, 0, 2, 0)], b"a\n")
        assert is_open()
        writer.commit()
        assert not is_open()


def test_a_file_that_took_the_closed_logs_place_is_not_written_to(paths: RunPaths) -> None:
    log = paths.log(0, 0)
    with opened(paths) as writer:
        write(writer, b"old\n")
        log.rename(log.with_name("moved"))
        log.write_bytes(b"new\n")
        with pytest.raises(OSError, match="Someone has changed"):
            write(writer, b"more\n")

    assert log.read_bytes() == b"new\n"


def test_a_long_index_gives_the_same_positions_when_it_is_opened_again(paths: RunPaths) -> None:
    chance = random.Random(0)
    with opened(paths, size=1 << 20) as writer:
        for attempt in (0, 1):
            ends, blocks = [0, 0], []
            for number in range(13_000):
                stream = chance.choice((OUT, ERR))
                blocks.append(Block(stream, ends[stream], 1, attempt * 10**6 + number, lost=number == 50))
                ends[stream] += 1
            writer.append(attempt, blocks, b"\n" * (len(blocks) - 1))
            writer.commit()
            assert writer.position(attempt) == Position(*ends, 1)
        before = writer.positions(), files_of(paths.folder)

    with opened(paths, size=1 << 20) as writer:
        assert (writer.positions(), files_of(paths.folder)) == before
