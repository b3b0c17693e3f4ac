"""What tests need from the machine: root, namespaces, small disks, and a look at their own processes."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest


def lacking(what: str) -> None:
    """Skips the test, except as root in CI, where nothing may go untested."""
    if os.environ.get("CI") == "true" and os.geteuid() == 0:
        pytest.fail(f"This test needs {what}.")
    pytest.skip(f"needs {what}")


@functools.cache
def _has_namespaces() -> bool:
    command = ["unshare", "--pid", "--fork", "--mount-proc", "true"]
    return os.geteuid() == 0 and subprocess.run(command, capture_output=True).returncode == 0


def require_namespaces() -> None:
    if not _has_namespaces():
        lacking("root and the right to create namespaces")


class SmallDisk:
    """A tmpfs in a mount namespace of its own. Other processes reach it through its holder's root."""

    def __init__(self, holder: int, mount_point: Path) -> None:
        self._holder, self._mount_point = holder, mount_point
        self.path = Path(f"/proc/{holder}/root{mount_point}")

    def remount(self, options: str) -> None:
        inside = ["nsenter", "--mount", "--target", str(self._holder)]
        subprocess.run([*inside, "mount", "-o", f"remount,{options}", self._mount_point], check=True)

    def fill(self) -> Path:
        ballast = self.path / "ballast"
        with ballast.open("ab", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(4096))
        return ballast


@contextlib.contextmanager
def small_disk(mount_point: Path, size: str) -> Iterator[SmallDisk]:
    require_namespaces()
    mount_point.mkdir()
    script = 'mount -t tmpfs -o "size=$1" tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, str(mount_point), size]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        yield SmallDisk(holder.pid, mount_point)


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def children_of(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def peak_memory(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def program(name: str) -> str:
    """On the PATH, or in the virtual environment, where the Makefile puts it."""
    found = shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if not found:
        lacking(f"{name}, which `make test` fetches")
    return found
