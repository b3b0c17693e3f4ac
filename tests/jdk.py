"""A real JDK for the tests, and its debugger."""

import fcntl
import functools
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Self

import pytest

from tests.waiting import wait_for

_OWN = Path(sys.prefix) / "jdk"
_TIMEOUT = 180


@functools.cache
def jdk_bin() -> Path:
    """The machine's, or else conda-forge's, which is put beside the tests' Python."""
    if found := shutil.which("jdb"):
        return Path(found).resolve().parent
    with _OWN.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (_OWN / "bin/jdb").exists():
            if not shutil.which("micromamba"):
                pytest.skip("This needs a JDK, or micromamba to fetch one.")
            create = [
                "micromamba",
                "create",
                "-y",
                "-q",
                "-p",
                _OWN,
                "--override-channels",
                "-c",
                "conda-forge",
            ]
            subprocess.run([*create, "openjdk=17"], check=True)
    return _OWN / "bin"


class Jdb:
    def __init__(self, address: str, transcript: Path) -> None:
        self._transcript = transcript
        command = [jdk_bin() / "jdb", "-J-XX:TieredStopAtLevel=1", "-attach", address]
        with transcript.open("wb") as out:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=out)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def expect(self, text: str, *, after: int = 0) -> None:
        def shown() -> bool:
            ended = self._process.poll() is not None
            found = text in self._transcript.read_text()[after:]
            assert found or not ended, f"jdb ended without {text!r}: {self._transcript.read_text()}"
            return found

        wait_for(shown, f"{text!r} from jdb", timeout=_TIMEOUT)

    def tell(self, command: str, expecting: str) -> None:
        assert self._process.stdin
        before = len(self._transcript.read_text())
        self._process.stdin.write(f"{command}\n".encode())
        self._process.stdin.flush()
        self.expect(expecting, after=before)

    def stop_in(self, method: str) -> None:
        """For a JVM that has waited for this debugger."""
        self.expect("main[1]")
        self.tell(f"stop in {method}", "breakpoint")
        self.tell("run", "main[1]")
        self.expect("Breakpoint hit")
