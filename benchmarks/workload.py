"""What a program is to print, and the check that exactly that arrived."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.lines import make_lines

# Longer workloads repeat these, so that neither making nor reading them limits a program.
DISTINCT_LINES = 50_000


class WrongOutput(Exception):
    """A figure counts only if every byte arrived."""


@dataclass(frozen=True)
class Workload:
    text: bytes
    repeats: int = 1

    @classmethod
    def of(cls, lines: int) -> "Workload":
        distinct = min(lines, DISTINCT_LINES)
        return cls(b"".join(make_lines(distinct)), lines // distinct)

    @property
    def size(self) -> int:
        return len(self.text) * self.repeats

    @property
    def lines(self) -> int:
        return self.text.count(b"\n") * self.repeats

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for _ in range(self.repeats):
            digest.update(self.text)
        return digest.hexdigest()

    def check_files(self, who: str, files: Iterable[Path]) -> None:
        digest = hashlib.sha256()
        for path in files:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        self.check_hash(who, digest.hexdigest())

    def check_bytes(self, who: str, data: bytes) -> None:
        self.check_hash(who, hashlib.sha256(data).hexdigest())

    def check_hash(self, who: str, sha256: str) -> None:
        if sha256 != self.sha256:
            raise WrongOutput(f"The SHA-256 of {who} is {sha256}, and should be {self.sha256}.")
