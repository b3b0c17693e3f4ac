"""The cutter's rules one by one, and spools that the program or a power cut has damaged."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from jobscribe.common.blocks import MAX_BLOCK, Block, Stream
from jobscribe.common.ending import EndingKind
from jobscribe.spool.cutter import BlockCutter
from jobscribe.spool.folder import SpoolFolder
from jobscribe.spool.segments import SegmentFiles
from jobscribe.spool.start import TapStart
from jobscribe.wire import data
from tests.spool.spooling import Spooler

OUT, ERR = Stream
SECOND = 10**9


@pytest.fixture
def spooler(tmp_path: Path) -> Spooler:
    return Spooler(tmp_path / "start", segment_size=64)


@pytest.fixture
def folder(spooler: Spooler) -> Iterator[SpoolFolder]:
    with contextlib.closing(SpoolFolder(spooler.folder)) as opened:
        yield opened


def cutter_of(folder: SpoolFolder, *, in_pipe: bool = False) -> BlockCutter:
    return BlockCutter(folder, (0, 0), max_partial_line=10 * MAX_BLOCK, in_pipe=lambda _: in_pipe)


def texts(cutter: BlockCutter, final_lengths: tuple[int, int] | None = None) -> list[bytes | int]:
    return [block.length if block.lost else bytes(text) for block, text in cutter.cut(final_lengths)]


def test_a_smaller_frame_holds_whole_lines_and_a_longer_line_goes_alone(
    spooler: Spooler, folder: SpoolFolder
) -> None:
    long_line = b"y" * 300 + b"\n"
    printed = long_line + b"a short line\n" * 40 + long_line
    spooler.write(OUT, printed, SECOND)
    cutter = BlockCutter(folder, (0, 0), max_partial_line=MAX_BLOCK, in_pipe=lambda _: False, frame_size=128)

    frames = [b"".join(text for _, text in batch) for batch in data.batches(cutter.cut(), 128)]

    assert b"".join(frames) == printed and frames[0] == frames[-1] == long_line
    assert all(len(frame) <= 128 and frame.endswith(b"\n") for frame in frames[1:-1])


@pytest.mark.parametrize(
    ("later", "after_stall", "expected"),
    [
        (SECOND // 4, False, [b"one\n", b"oops\n", b"two\n"]),
        (SECOND, False, [b"one\n", b"tw", b"oops\n", b"o\n"]),
        (SECOND, True, [b"one\n", b"oops\n", b"two\n"]),
    ],
    ids=["finished soon", "left unfinished", "held up by the spool"],
)
def test_whether_a_line_waits_for_its_end(
    spooler: Spooler, folder: SpoolFolder, later: int, after_stall: bool, expected: list[bytes]
) -> None:
    spooler.write(OUT, b"one\ntw", SECOND)
    spooler.write(ERR, b"oops\n", SECOND + later, after_stall=after_stall)
    spooler.write(OUT, b"o\n", SECOND + later)

    assert texts(cutter_of(folder), spooler.lengths) == expected


def test_unfinished_lines_go_out_in_order_of_arrival(spooler: Spooler, folder: SpoolFolder) -> None:
    spooler.write(ERR, b"first", SECOND)
    spooler.write(OUT, b"second", SECOND + 1)
    spooler.write(OUT, b"\n", 3 * SECOND)

    assert texts(cutter_of(folder), spooler.lengths) == [b"first", b"second", b"\n"]


def test_dropped_marks_do_not_make_a_line_seem_unfinished(spooler: Spooler, folder: SpoolFolder) -> None:
    for text, seconds in [(b"a\n", 1), (b"b\n", 1), (b"c\n", 5), (b"ha", 5), (b"lf\n", 5)]:
        spooler.write(OUT, text, seconds * SECOND)
    spooler.segment("marks", 64).unlink()

    assert texts(cutter_of(folder), spooler.lengths) == [b"a\n", b"b\nc\n", b"half\n"]


def test_an_old_unfinished_line_goes_out_unless_its_rest_is_in_the_pipe(
    spooler: Spooler, folder: SpoolFolder, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("jobscribe.spool.cutter._STUCK_SECONDS", 3600)
    spooler.write(OUT, b"50%", time.time_ns() - SECOND)

    assert texts(cutter_of(folder)) == [b"50%"]
    assert texts(cutter_of(folder, in_pipe=True)) == []


def test_a_spool_that_a_power_cut_left_short_ends_in_a_gap(spooler: Spooler, folder: SpoolFolder) -> None:
    spooler.write(OUT, b"kept\nlost\n", SECOND)
    os.truncate(spooler.segment("stdout", 0), 5)

    assert texts(cutter_of(folder), spooler.lengths) == [b"kept\n", 5]


def test_only_what_is_acknowledged_is_freed(spooler: Spooler, folder: SpoolFolder) -> None:
    spooler.write(OUT, b"x\n" * 100, SECOND)
    cutter_of(folder).free((127, 0))

    assert sorted(spooler.folder.glob("stdout.*")) == [spooler.segment("stdout", n) for n in (64, 128, 192)]


def test_a_segment_that_a_listing_missed_is_no_gap(spooler: Spooler, folder: SpoolFolder) -> None:
    spooler.write(OUT, bytes(range(200)), SECOND)
    series = SegmentFiles(folder, "stdout")
    series.refresh([name for name in folder.names() if name != spooler.segment("stdout", 64).name])

    assert series.read(0, 200) == bytes(range(200))


@pytest.mark.parametrize("planted", ["link", "pipe", "folder"])
def test_what_is_planted_in_a_segments_place_is_a_gap(
    spooler: Spooler, folder: SpoolFolder, planted: str
) -> None:
    secret, segment = spooler.folder.with_name("secret"), spooler.segment("stdout", 0)
    secret.write_bytes(b"secret\n" * 20)
    spooler.write(OUT, b"x\n" * 33, SECOND)
    segment.unlink()
    {"link": lambda path: path.symlink_to(secret), "pipe": os.mkfifo, "folder": Path.mkdir}[planted](segment)
    cutter = cutter_of(folder)

    assert texts(cutter, spooler.lengths) == [64, b"x\n"]
    cutter.free(spooler.lengths)
    assert secret.exists() and not os.path.lexists(segment)


def test_a_mark_with_an_absurd_time_does_not_keep_its_bytes_from_the_archive(
    spooler: Spooler, folder: SpoolFolder
) -> None:
    spooler.write(OUT, b"text\n", 2**64 - 1)
    frame = b"".join(data.encode(list(cutter_of(folder).cut(spooler.lengths)), urgent=False))

    assert [Block.of(block).length for block in data.decode(frame).blocks] == [5]


@pytest.mark.parametrize(
    "forged",
    [
        {"time_ns": None},
        {"time_ns": 2**62},
        {"stdout": -1},
        {"stop_requested": 5},
        {"signal": "9"},
        {"new": 1},
        None,
    ],
    ids=str,
)
def test_an_exit_record_that_the_archive_would_refuse_counts_as_none(
    spooler: Spooler, forged: dict | None
) -> None:
    for name in ("stdout", "stderr", "reply", "wake"):
        os.mkfifo(spooler.folder / name)
    record = json.dumps({"started": True, "time_ns": 1, "exit_code": 0} | forged) if forged else "[" * 60_000
    (spooler.folder / "exit").write_text(record)

    with contextlib.closing(TapStart(spooler.folder)) as start:
        assert start.read_exit().how is EndingKind.UNWITNESSED
