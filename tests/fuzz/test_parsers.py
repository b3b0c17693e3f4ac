"""A short run of each fuzzer, the same every time. With JOBSCRIBE_FUZZ_RUNS set, that many new inputs."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.machine import lacking

LONG_RUN = int(os.environ.get("JOBSCRIBE_FUZZ_RUNS", 0))


@pytest.mark.slow
@pytest.mark.timeout(0 if LONG_RUN else 600)
@pytest.mark.parametrize("target", ["data_frame", "message_frame", "index_file"])
def test_no_input_breaks_a_parser(tmp_path: Path, target: str) -> None:
    if not importlib.util.find_spec("atheris"):
        lacking("atheris, which has wheels only for Linux on x86-64")
    runs = LONG_RUN or 30_000
    # To libFuzzer, seed 0 means a random one.
    flags = [f"-runs={runs}", f"-seed={0 if LONG_RUN else 1}", "-max_len=1024"]
    command = [sys.executable, Path(__file__).with_name("targets.py"), target, tmp_path, *flags]

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0 and f"Done {runs} " in result.stderr, result.stdout + result.stderr[-3000:]
