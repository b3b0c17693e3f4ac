"""The benchmarks run, and count no figure whose output was wrong. Nothing here asserts a time."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.bench import ROOT, Bench
from benchmarks.pod import pod_and_archive
from benchmarks.workload import Workload, WrongOutput


def test_a_quick_part_reports_its_figure_and_leaves_nothing_else(tmp_path: Path) -> None:
    options = ["writes", "--quick", f"--out={tmp_path}", f"--scratch={tmp_path}"]
    subprocess.run([sys.executable, "-m", "benchmarks", *options], cwd=ROOT, check=True)

    (figure,) = json.loads((tmp_path / "results.json").read_text())["figures"]
    assert figure["ratio"] == figure["samples"][0] / figure["peer_samples"][0]
    assert figure["met"] == (figure["ratio"] <= 1.1)
    assert figure["name"] in (tmp_path / "results.md").read_text()
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", "results.md"}


def test_one_wrong_byte_on_the_volume_is_caught(tmp_path: Path) -> None:
    workload = Workload.of(100)
    damaged = Workload(workload.text.replace(b"INFO", b"iNFO", 1))
    printing = Bench(tmp_path, quick=True).printing(tmp_path, damaged)

    with pod_and_archive(tmp_path) as pod, pytest.raises(WrongOutput, match=damaged.sha256):
        pod.run(printing.command, workload)
