"""The examples, run without a cluster. tests/e2e/test_examples.py runs them on one."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "manifests/examples"


def run_locally(example: str, volume: Path) -> subprocess.CompletedProcess[str]:
    jobscribe = Path(sys.executable).with_name("jobscribe")
    command = [jobscribe, "run", "--local", "--dir", volume, "-f", EXAMPLES / f"{example}.yaml"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_wordcount_adds_up_its_workers_counts(tmp_path: Path) -> None:
    done = run_locally("wordcount", tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    logs = tmp_path / "wordcount/logs"
    shares = [re.findall(r"Done: (\d+) words\n", log.read_text()) for log in logs.glob("worker-*")]
    assert [len(found) for found in shares] == [1, 1, 1, 1]
    assert f"Total: {sum(int(found[0]) for found in shares)} words" in (logs / "jobMaster.log.0").read_text()


def test_hello_greets(tmp_path: Path) -> None:
    done = run_locally("hello", tmp_path)

    assert done.returncode == 0, done.stderr
    assert (tmp_path / "hello/logs/worker-1.log.0").read_text() == "Hello from worker 1\n"


def test_failing_worker_fails_twice(tmp_path: Path) -> None:
    done = run_locally("failing-worker", tmp_path)

    assert done.returncode != 0
    assert (tmp_path / "failing-worker/logs/worker-1.log.0").read_text().count("ValueError") == 2
