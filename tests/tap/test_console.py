"""The copy for `kubectl logs`."""

import re
import subprocess

from tests.stack import PATIENCE, numbers
from tests.tap.tapped import Taps, sh
from tests.waiting import wait_for

MARKER = re.compile(rb"\[jobscribe: the console skipped (\d+) bytes; .*\]\n")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def test_each_stream_is_copied_as_it_comes(taps: Taps) -> None:
    tapped = taps.run(sh("seq 50000; printf 'e\\0\\377' >&2; read go"), config={"console": True}, **PIPES)

    assert tapped.process.stdout.read(len(numbers(50_000))) == numbers(50_000)
    assert tapped.process.stderr.read(3) == b"e\0\xff"
    assert tapped.process.communicate(b"\n") == (b"", b"")


def test_a_burst_under_the_limit_is_shown_whole_while_the_program_runs(taps: Taps) -> None:
    printed = numbers(1_000_000)
    (taps.folder / "burst").write_bytes(printed)
    tapped = taps.run(sh("cat burst; read go"), config={"console": True}, **PIPES)

    assert tapped.process.stdout.read(len(printed)) == printed
    assert tapped.process.communicate(b"\n") == (b"", b"")


def test_it_can_be_turned_off(taps: Taps) -> None:
    tapped = taps.run(sh("echo out; echo err >&2"), **PIPES)

    assert tapped.process.communicate() == (b"", b"")
    assert tapped.result() == (0, b"out\n", b"err\n")


def test_a_console_that_nobody_reads_holds_up_neither_the_program_nor_its_exit(taps: Taps) -> None:
    tapped = taps.run(["seq", "2000000"], config={"console": True}, **PIPES)

    assert tapped.wait() == 0
    assert len(tapped.output()) == len(numbers(2_000_000))


def test_a_console_that_was_closed_does_no_harm(taps: Taps) -> None:
    tapped = taps.run(sh("read go; seq 100000"), config={"console": True}, **PIPES)
    tapped.process.stdout.close()
    tapped.process.stdin.close()

    assert tapped.result() == (0, numbers(100_000), b"")


def test_far_behind_it_skips_ahead_and_says_how_far(taps: Taps) -> None:
    tapped = taps.run(sh("seq 2000000; touch done; read go"), config={"console": True}, **PIPES)
    printed = numbers(2_000_000)
    wait_for((taps.folder / "done").exists, "the program", timeout=PATIENCE)

    offset = markers = 0
    while offset < len(printed):
        line = tapped.process.stdout.readline()
        if marker := MARKER.fullmatch(line):
            offset, markers = offset + int(marker[1]), markers + 1
        elif printed.startswith(line, offset):
            offset += len(line)
        else:
            # A line that the marker broke off.
            assert printed.startswith(line[:-1], offset)
            offset += len(line) - 1
    assert markers and offset == len(printed)
