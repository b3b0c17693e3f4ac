"""Processes that never outlive their measurement, and the kernel's account of them."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tests.waiting import wait_for

Process = subprocess.Popen[bytes]
Command = Sequence[str | Path]
TIMEOUT = 300
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def unwind_on_signals() -> None:
    """The first signal unwinds the stack, and later ones cannot cut the clean-up short."""

    def stop() -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    def on_signal(*_: object) -> None:
        try:
            # Between two tasks' steps, so that asyncio can cancel them all in order.
            asyncio.get_running_loop().call_soon_threadsafe(stop)
        except RuntimeError:
            stop()

    for number in _STOP_SIGNALS:
        signal.signal(number, on_signal)


@contextlib.contextmanager
def running(command: Command, *, grace: float = 0, **options: Any) -> Iterator[Process]:
    """Ends the process and its group on leaving. With `grace`, it first gets that long to clean up."""
    options.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            # Once it is reaped, its ID may be another's.
            if grace and process.returncode is None:
                os.killpg(process.pid, signal.SIGTERM)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(grace)
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def exit_status(process: Process) -> int | None:
    """Leaves the process unreaped, so that its CPU time can still be read."""
    ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)
    return ended.si_status if ended else None


def require_alive(*processes: Process) -> None:
    for process in processes:
        if (status := exit_status(process)) is not None:
            raise RuntimeError(f"{process.args!r} ended early, with {status}.")


def await_success(process: Process) -> None:
    wait_for(lambda: exit_status(process) is not None, f"{process.args!r}", timeout=TIMEOUT, interval=0.002)
    if status := exit_status(process):
        raise RuntimeError(f"{process.args!r} ended with {status}.")


def cpu_seconds(process: Process) -> float:
    """User and system time of all its threads, without its children's, to the nanosecond."""
    # What clock_getcpuclockid() gives, which Python does not expose.
    return time.clock_gettime(~process.pid << 3 | 2)


def peak_mib(process: Process) -> float:
    return peak_mib_in(Path(f"/proc/{process.pid}/status").read_text())


def peak_mib_in(status: str) -> float:
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def open_files(process: Process) -> int:
    return len(os.listdir(f"/proc/{process.pid}/fd"))
