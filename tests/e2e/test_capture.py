"""What a program prints is what the volume holds."""

import hashlib
import json
import subprocess
from collections.abc import Callable

from tests.e2e.harness import GATE, Jobs, Namespace, pod_spec
from tests.e2e.harness.kubectl import TIMEOUT, eventually


def seq(last: int) -> bytes:
    return subprocess.run(["seq", str(last)], check=True, capture_output=True).stdout


def test_image_with_nothing_but_a_static_program(namespace: Namespace, need: Callable[[str], str]) -> None:
    job = namespace.submit(Jobs(need("static_image")).command("bare", ["/count", "1000"], replicas=2))
    job.wait_complete()

    for worker in range(2):
        assert job.log(worker) == "".join(f"worker {worker} counts {n}\n" for n in range(1, 1001)).encode()


def test_kubectl_wait_returns_once_every_byte_is_there(namespace: Namespace, jobs: Jobs) -> None:
    job = namespace.submit(jobs.shell("flood", "seq 3000000", replicas=2))

    namespace.kubectl("wait", "--for=condition=Complete", "djob/flood", f"--timeout={TIMEOUT}s")

    # One look, straight away, and no second chance.
    sums = namespace.kubectl.exec(job.volume.pod, "sh", "-c", "cd /volume/flood/logs && sha256sum *")
    digest = hashlib.sha256(seq(3_000_000)).hexdigest()
    assert sums.decode() == f"{digest}  worker-0.log.0\n{digest}  worker-1.log.0\n"
    assert job.outcomes() == [(0, "Succeeded"), (1, "Succeeded")]
    assert all(each["sealed"] for each in job.attempts())


def test_lines_arrive_and_files_roll_over_while_the_job_runs(namespace: Namespace, jobs: Jobs) -> None:
    job = namespace.submit(jobs.shell("roll", f"seq 2500; {GATE}", logging={"maxFileSize": "4Ki"}))

    eventually(lambda: job.volume.peek("roll/logs/worker-0.log.2").endswith(b"\n2500\n"), "the last line")

    job.wait_workers(running=1)
    assert job.status()["phase"] == "Running"
    assert job.volume.names("roll/logs") == ["worker-0.log.0", "worker-0.log.1", "worker-0.log.2"]
    files = [job.log(0, number) for number in range(3)]
    assert b"".join(files) == seq(2500)
    assert all(4096 - len(b"2500\n") < len(full) <= 4096 and full.endswith(b"\n") for full in files[:2])
    job.open_gate("0-0")
    job.wait_complete()


def test_max_files_drops_the_oldest(namespace: Namespace, jobs: Jobs) -> None:
    job = namespace.submit(jobs.shell("trim", "seq 2500", logging={"maxFileSize": "4Ki", "maxFiles": 2}))
    job.wait_complete()

    assert job.volume.names("trim/logs") == ["worker-0.log.1", "worker-0.log.2"]
    kept = job.log(0, 1) + job.log(0, 2)
    assert len(kept) > 4096
    assert seq(2500).endswith(b"\n" + kept)


def test_bytes_that_are_not_text_are_kept(namespace: Namespace, jobs: Jobs) -> None:
    job = namespace.submit(jobs.shell("binary", r"printf '\377\376 caf\351 \0 x\r\nno newline' >&2"))
    job.wait_complete()

    assert job.log(0) == b"\xff\xfe caf\xe9 \0 x\r\nno newline"


def test_kubectl_logs_shows_the_program_without_naming_a_container(namespace: Namespace, jobs: Jobs) -> None:
    job = namespace.submit(jobs.shell("console", f"echo out; echo err >&2; {GATE}"))
    job.wait_log(0, b"err")
    # The pod's status, which `kubectl logs` goes by, can lag behind the volume.
    namespace.kubectl.wait_ready("console-0-0")

    eventually(
        lambda: sorted(namespace.kubectl("logs", "console-0-0").split()) == ["err", "out"],
        "kubectl logs to show both lines and nothing else",
    )


def test_arguments_reach_the_program_as_kubernetes_expands_them(namespace: Namespace, jobs: Jobs) -> None:
    program = "import json, sys; print(json.dumps(sys.argv[1:]))"
    manifest = jobs.command("arguments", ["python3", "-c", program], replicas=2)
    arguments = ["$(JOBSCRIBE_WORKER_ID)", "$(JOBSCRIBE_ATTEMPT)", "$$(NOT_A_VARIABLE)", "", "a b"]
    pod_spec(manifest)["containers"][0]["args"] = arguments

    job = namespace.submit(manifest)
    job.wait_complete()

    assert json.loads(job.log(1)) == ["1", "0", "$(NOT_A_VARIABLE)", "", "a b"]


def test_worker_ids_run_through_groups_and_pods(namespace: Namespace, jobs: Jobs) -> None:
    script = "echo $JOBSCRIBE_WORKER_ID of $JOBSCRIBE_WORKER_COUNT is $JOBSCRIBE_LOCAL_ID in $HOSTNAME"
    manifest = jobs.shell("ids", script)
    groups = manifest["spec"]["workers"]
    groups.append({**groups[0], "replicas": 2, "workersPerPod": 2})

    job = namespace.submit(manifest)
    job.wait_complete()

    assert [job.log(worker).decode() for worker in range(5)] == [
        "0 of 5 is 0 in ids-0-0\n",
        "1 of 5 is 0 in ids-1-0\n",
        "2 of 5 is 1 in ids-1-0\n",
        "3 of 5 is 0 in ids-1-1\n",
        "4 of 5 is 1 in ids-1-1\n",
    ]
