"""A job under load, and the comparison of its logs with what counter.py is known to print."""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.harness import Job, Jobs, Namespace, pod_spec
from tests.e2e.harness.kubectl import eventually, run

PROGRAM = Path(__file__).with_name("counter.py").read_text()


def counting(jobs: Jobs, name: str, *arguments: str, replicas: int = 1, node: int = 0, **logging) -> dict:
    manifest = jobs.command(
        name,
        ["python3", "-c", PROGRAM, *arguments],
        replicas=replicas,
        backoffLimit=0,
        logging={"maxFileSize": "256Ki", **logging},
    )
    if node:
        pod_spec(manifest)["nodeSelector"] = {"kubernetes.io/hostname": f"node{node}"}
    return manifest


def prefer_node(manifest: dict, node: int) -> dict:
    """The pods start there, and may move."""
    match = {"key": "kubernetes.io/hostname", "operator": "In", "values": [f"node{node}"]}
    preference = {"weight": 100, "preference": {"matchExpressions": [match]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}
    pod_spec(manifest)["affinity"] = affinity
    return manifest


def line(attempt: int, number: int) -> bytes:
    return f"{attempt} {number} {'x' * (number % 90)}\n".encode()


@dataclass
class Printed:
    """One attempt's output, which has been checked to hold each stream's lines once and in order."""

    # Every line below this number is there.
    unbroken: int
    ended: bool


def check_log(log: bytes) -> dict[int, Printed]:
    numbers, ends = defaultdict(lambda: ([], [])), {}
    for found in log.splitlines(keepends=True):
        attempt, number, rest = found.split(b" ")
        if number == b"end":
            assert int(attempt) not in ends, f"{found} is repeated"
            ends[int(attempt)] = int(rest)
        else:
            assert found == line(int(attempt), int(number))
            numbers[int(attempt)][int(number) % 7 == 0].append(int(number))
    printed = {}
    for attempt in numbers.keys() | ends.keys():
        out, err = numbers[attempt]
        every = range(len(out) + len(err) + 7 * (len(err) + 2) + len(out))
        expected_out, expected_err = [n for n in every if n % 7], every[::7]
        assert out == expected_out[: len(out)], f"attempt {attempt} lost or repeated a line of stdout"
        assert err == list(expected_err[: len(err)]), f"attempt {attempt} lost or repeated a line of stderr"
        printed[attempt] = Printed(min(expected_out[len(out)], expected_err[len(err)]), attempt in ends)
        if attempt in ends:
            assert printed[attempt].unbroken == len(out) + len(err) == ends[attempt]
    return printed


def whole_log(job: Job, worker: int = 0) -> bytes:
    files = job.volume.files(f"{job.name}/logs")
    numbered = {
        int(match[1]): data
        for name, data in files.items()
        if (match := re.fullmatch(rf"worker-{worker}\.log\.(\d+)", name))
    }
    assert sorted(numbered) == list(range(len(numbered)))
    assert all(data.endswith(b"\n") for data in numbered.values() if data)
    return b"".join(numbered[number] for number in sorted(numbered))


def written(job: Job, pod: str = "0-0", attempt: int = 0) -> int:
    """How many of the attempt's writes have returned. 0 while it has not started."""
    done = job.kubectl.run("exec", f"{job.name}-{pod}", "--", "cat", f"/tmp/written-{attempt}", check=False)
    return int(done.stdout.strip(b"\0") or 0)


def wait_writes(job: Job, more: int = 500, *, pod: str = "0-0", attempt: int = 0) -> int:
    """Waits until the program has printed that many more lines."""
    goal = written(job, pod, attempt) + more
    return eventually(
        lambda: (count := written(job, pod, attempt)) >= goal and count, f"{goal} lines from {pod}"
    )


def finish_whole(job: Job, *pods: str, attempts: int = 1) -> None:
    """Lets the job end, and requires every attempt's every line, through to its last."""
    pods = pods or ("0-0",)
    job.open_gate(*pods)
    assert job.wait_complete()["reason"] == "Completed"
    for worker in range(len(pods)):
        printed = check_log(whole_log(job, worker))
        assert {attempt: each.ended for attempt, each in printed.items()} == dict.fromkeys(
            range(attempts), True
        )
    assert b"Logs:     complete" in job.record("summary.txt")
    assert job.status()["failures"] == 0


def logs_flowing(job: Job) -> dict:
    return next((each for each in job.status().get("conditions", []) if each["type"] == "LogsFlowing"), {})


def wait_logs_flowing(job: Job, status: str, reason: str) -> dict:
    def reached():
        found = logs_flowing(job)
        return found if (found.get("status"), found.get("reason")) == (status, reason) else None

    return eventually(reached, f"LogsFlowing of {job.name} to be {status} ({reason})")


def assert_loss_is_told(namespace: Namespace, job: Job, words: str) -> None:
    """A log is never silently short: all three places must say so."""
    assert job.wait_complete()["reason"] == "LogsIncomplete"
    assert words in wait_logs_flowing(job, "False", "LogsIncomplete")["message"]
    assert words in job.record("summary.txt").decode()
    command = [sys.executable, "-m", "jobscribe.cli", "logs", job.name, "--raw", *namespace.kubectl.flags]
    assert words.encode() in run(command).stderr
