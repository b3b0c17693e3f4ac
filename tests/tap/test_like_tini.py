"""As PID 1, the tap gives each program the result that is expected, and so does tini."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from tests.machine import children_of, lacking, require_namespaces
from tests.stack import PATIENCE
from tests.tap.tapped import AS_PID_1, Taps, python, sh

RAW_SYSCALL = ctypes.CDLL(None).syscall
RT_SIGACTION = {"x86_64": 13, "aarch64": 134}


class Case(NamedTuple):
    command: list[str]
    code: int = 0
    out: bytes = b""
    err: bytes = b""
    # Sent from outside once the program has printed "up".
    signal: int | None = None
    popen: dict[str, Any] = {}


def set_signal_state() -> None:
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN if number == signal.SIGHUP else signal.SIG_DFL)
    # make starts its children with libc's two private signals ignored, and only the kernel will reset those.
    for number in (32, 33):
        RAW_SYSCALL(RT_SIGACTION[os.uname().machine], number, bytes(32), None, 8)
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])


def passed_on(number: int) -> Case:
    script = (
        f"import signal as s; s.pthread_sigmask(0, [{number}]); print('up'); print(+s.sigwait([{number}]))"
    )
    return Case(python(script), out=b"up\n%d\n" % number, signal=number)


ORPHAN = "pid=$(sh -c 'true & echo $!'); while [ -e /proc/$pid ]; do sleep 0.01; done; echo reaped"
NAMES = "echo a >/dev/stdout; echo b >>/dev/stderr; echo c >/dev/fd/1; echo d >/proc/self/fd/2"
PASSED_ON = ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "WINCH", "ALRM", "PIPE", "CONT", "TSTP", "RTMAX"]
CASES = {
    **{f"exit {code}": Case(sh(f"exit {code}"), code) for code in (0, 1, 125, 127, 137, 255)},
    **{f"death by {n}": Case(sh(f"ulimit -c 0; kill -{n} $$"), 128 + n) for n in (6, 9, 11, 15)},
    **{f"SIG{name} is passed on": passed_on(int(signal.Signals[f"SIG{name}"])) for name in PASSED_ON},
    "unhandled SIGTERM": Case(sh("echo up; exec sleep 600"), 143, b"up\n", signal=signal.SIGTERM),
    "over at once": Case(sh("echo boom >&2; exit 1"), 1, err=b"boom\n"),
    "orphans are reaped": Case(sh(ORPHAN), out=b"reaped\n"),
    "an orphan's exit is not the program's": Case(sh(f"(sh -c 'exit 9' &); {ORPHAN}"), out=b"reaped\n"),
    "stdin": Case(["cat", "-", "/dev/stdin"], out=b"given\n"),
    "names of the streams": Case(sh(NAMES), out=b"a\nc\n", err=b"b\nd\n"),
    "the streams are blocking pipes": Case(
        python("import os, stat; print(os.get_blocking(1), stat.S_ISFIFO(os.fstat(2).st_mode))"),
        out=b"True True\n",
    ),
    "umask": Case(sh("umask"), out=b"0027\n", popen={"umask": 0o027}),
    "signal state": Case(
        ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"],
        out=b"SigBlk:\t0000000000000200\nSigIgn:\t0000000000000001\n",
        popen={"preexec_fn": set_signal_state},
    ),
    "no file is left open": Case(["ls", "/proc/self/fd"], out=b"0\n1\n2\n3\n"),
    "a child keeps the output open": Case(sh("sleep 600 & echo done; exit 4"), 4, b"done\n"),
    "the output is closed": Case(sh("exec >&- 2>&-; sleep 0.2; exit 6"), 6),
    "kill 0 spares the init": Case(sh("trap '' TERM; kill 0; echo on"), out=b"on\n"),
    "words are untouched": Case(
        ["printf", "[%s]", "", "a b", "$(X)", "--", "--spool"], out=b"[][a b][$(X)][--][--spool]"
    ),
}


@pytest.fixture
def stdin() -> Iterator[int]:
    reader, writer = os.pipe()
    os.write(writer, b"given\n")
    os.close(writer)
    yield reader
    os.close(reader)


@pytest.mark.parametrize("name", CASES)
def test_the_tap(taps: Taps, stdin: int, name: str) -> None:
    case = CASES[name]
    tapped = taps.run(case.command, pid_1=True, stdin=stdin, **case.popen)
    if case.signal:
        tapped.wait_for(b"up\n")
        tapped.signal(case.signal)

    assert tapped.result() == (case.code, case.out, case.err)


@pytest.mark.parametrize("name", CASES)
def test_tini(stdin: int, name: str) -> None:
    require_namespaces()
    tini = shutil.which("tini") or shutil.which("tini", path=Path(sys.executable).parent)
    if not tini:
        lacking("tini, which `make test` fetches")
    case = CASES[name]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*AS_PID_1, tini, "--", *case.command], **pipes, **case.popen) as process:
        try:
            first = process.stdout.readline() if case.signal else b""
            if case.signal:
                os.kill(children_of(process.pid)[0], case.signal)
            out, err = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()

    assert (process.returncode, first + out, err) == (case.code, case.out, case.err)
