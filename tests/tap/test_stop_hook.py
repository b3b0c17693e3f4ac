"""A preStop command and the program share the user's grace period, as they do in a plain pod."""

import os
import signal
import subprocess
from pathlib import Path

from jobscribe.spool.config import TapConfig
from tests.stack import PATIENCE
from tests.tap.tapped import MIB, Taps, sh

DEAF = sh("trap 'echo asked' TERM; echo up; while :; do sleep 600 & wait; done")


def run_hook(taps: Taps, spool: Path, script: str, *, grace: float = 600) -> subprocess.CompletedProcess:
    tap = TapConfig(str(spool), 0, MIB, max_stall_seconds=0, grace_seconds=grace, stop_hook=True)
    # Like the runtime, this returns only when nothing holds the hook's output open.
    words = [taps.binary, *tap.arguments(), *sh(script)]
    return subprocess.run(words, capture_output=True, env=taps.env, timeout=PATIENCE, umask=0o027)


def test_a_hook_runs_as_it_would_alone(taps: Taps) -> None:
    done = run_hook(taps, taps.folder, "umask; grep SigBlk /proc/self/status >&2; exit 3")

    assert (done.returncode, done.stdout, done.stderr) == (3, b"0027\n", b"SigBlk:\t0000000000000000\n")


def test_a_hook_that_hangs_is_ended_with_its_children(taps: Taps) -> None:
    done = run_hook(taps, taps.folder, "sleep 600; true", grace=0.1)

    assert done.returncode == 1 and b"used up terminationGracePeriodSeconds" in done.stderr


def test_the_hooks_time_counts_against_the_program(taps: Taps) -> None:
    tapped = taps.run(DEAF)
    tapped.wait_for(b"up")
    spool = tapped.folder.parent
    run_hook(taps, spool, "true")
    os.utime(spool / "stop-hook.0", (0, 0))

    tapped.signal(signal.SIGTERM)

    assert tapped.result() == (137, b"up\nasked\n", b"")


def test_a_container_that_starts_again_forgets_its_last_hook(taps: Taps) -> None:
    marker = taps.folder / "spool-1/stop-hook.0"
    leave_marker = ["sh", "-c", 'touch "$0" && exec "$@"', str(marker)]

    assert taps.run(sh("true"), through=leave_marker).wait() == 0
    assert marker.parent.exists() and not marker.exists()
