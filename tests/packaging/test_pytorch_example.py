"""The PyTorch example as it stands. PyTorch is too large to install for every run of the tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "manifests/examples/pytorch-ddp.yaml"


@pytest.mark.slow
@pytest.mark.skipif(
    "JOBSCRIBE_TORCH_BIN" not in os.environ,
    reason="set JOBSCRIBE_TORCH_BIN to a bin/ whose python3 has torch",
)
def test_every_rank_learns_the_same_line(tmp_path: Path) -> None:
    environment = os.environ | {"PATH": f"{os.environ['JOBSCRIBE_TORCH_BIN']}:{os.environ['PATH']}"}
    command = [
        Path(sys.executable).with_name("jobscribe"),
        "run",
        "--local",
        "--dir",
        tmp_path,
        "-f",
        EXAMPLE,
    ]

    subprocess.run(command, env=environment, check=True)

    for rank in range(4):
        log = (tmp_path / f"pytorch-ddp/logs/worker-{rank}.log.0").read_text()
        assert f"Rank {rank} of 4: y = 3.00 x + 2.00\n" in log
