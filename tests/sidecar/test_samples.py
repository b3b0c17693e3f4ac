"""Samples, from the tap's reading of /proc to the files on the volume."""

import json
import socket
import sys
from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

import pytest

from jobscribe.record import samples
from jobscribe.record.model import now
from jobscribe.sidecar.samples import SampleSender
from jobscribe.wire.channel import Channel, FrameKind
from jobscribe.wire.data import LONG_LINGER
from tests.machine import small_disk
from tests.record.read_samples import read_job_samples, read_samples
from tests.stack import MIB, PATIENCE
from tests.waiting import wait_for

OFTEN = 0.02
# A grandchild that a thread started, and an orphan, each hold 64 MiB.
TREE = """
import os, subprocess, sys, threading
hold = "import os, sys; held = b'x' * (64 << 20); os.write(1, b'held\\\\n'); sys.stdin.read()"
if not os.fork():
    subprocess.Popen([sys.executable, "-ISc", hold])
    os._exit(0)
command = ["sh", "-c", '"$0" -ISc "$1"; true', sys.executable, hold]
threading.Thread(target=subprocess.run, args=[command]).start()
"""
BURN = "import time\nwhile time.process_time() < 0.3: pass"


def sample_where(run, fits, what):
    return wait_for(lambda: next(filter(fits, read_samples(run.paths, 0)), None), what, timeout=PATIENCE)


def test_memory_is_that_of_the_whole_tree(stack):
    run = stack.open_run()
    run.pod().tap(sys.executable, "-ISc", TREE, sample_seconds=OFTEN)
    sample_where(run, lambda sample: sample.printed_bytes == 10, "both to hold their memory")
    seen = len(list(read_samples(run.paths, 0)))
    later = wait_for(lambda: list(read_samples(run.paths, 0))[seen:], "one more sample", timeout=PATIENCE)
    assert 128 * MIB < later[0].memory_bytes < 192 * MIB


def test_cpu_counts_children_that_have_ended_once_and_the_last_sample_has_the_totals(stack):
    run = stack.open_run()
    script = '"$0" -ISc "$1"; "$0" -ISc "$1"; echo burnt; cat; echo done >&2'
    tap = run.pod().tap("sh", "-c", script, sys.executable, BURN, sample_seconds=OFTEN)
    sample_where(run, lambda sample: sample.cpu_seconds >= 0.55, "the children's CPU time")
    tap.stdin.close()
    attempt = run.sealed()
    taken = list(read_samples(run.paths, 0))
    assert all(a.cpu_seconds <= b.cpu_seconds and a.time < b.time for a, b in pairwise(taken))
    assert (taken[-1].cpu_seconds, taken[-1].printed_bytes) == (attempt.cpu_seconds, len("burnt\ndone\n"))


@pytest.mark.parametrize(("linger", "waits"), [(0.01, False), (LONG_LINGER, True)])
async def test_a_busy_archive_gets_no_samples_with_the_first_output(linger, waits, monkeypatch):
    monkeypatch.setattr("jobscribe.sidecar.samples.random", SimpleNamespace(uniform=lambda least, _: least))
    left, right = map(Channel, socket.socketpair())
    with closing(left), closing(right):
        sender = SampleSender(SimpleNamespace(take=lambda: [(1, 2, 3, 4)]), left)

        await sender.send(linger=linger, last=False)
        assert right.transport.has_input is not waits
        await sender.send(linger=linger, last=True)
        assert (await right.receive(FrameKind.SAMPLES))[1] == {"samples": [[1, 2, 3, 4]]}


def test_samples_come_once_through_restarts_of_archive_and_sidecar(stack):
    run = stack.open_run()
    pod = run.pod()
    tap = pod.tap("cat", sample_seconds=OFTEN)
    path = samples.worker_path(run.paths, 0)
    for service in (stack.archive, pod.sidecar):
        sample_where(run, bool, "a sample")
        service.kill()
        if service is stack.archive:
            path.write_bytes(path.read_bytes() + b'{"time": "20')
        size = path.stat().st_size
        service.start()
        wait_for(lambda size=size: path.stat().st_size > size + 100, "more samples", timeout=PATIENCE)
    with next(pod.spool.glob("0.*/samples")).open("rb") as ring:
        tap.stdin.close()
        run.sealed()
        written = len(ring.read()) // 48
    times = [json.loads(line)["time"] for line in path.read_text().splitlines()]
    assert times == sorted(set(times))
    assert len(times) == written


def test_a_volume_that_refuses_samples_still_takes_the_log(stack):
    run = stack.open_run()
    run.paths.samples.write_text("in the way")
    run.pod().tap("echo", "kept", sample_seconds=OFTEN)
    run.sealed()
    assert run.stored() == b"kept\n"


def test_the_job_counts_who_waits_runs_and_has_ended(stack):
    run = stack.open_run(workers=2, sample_seconds=OFTEN)

    def counted(*expected):
        run.apply_update()
        last = list(read_job_samples(run.paths))[-1]
        return (last.waiting, last.running, last.ended) == expected

    assert counted(2, 0, 0)
    tap = run.pod().tap("cat")
    wait_for(lambda: counted(1, 1, 0), "one to run", timeout=PATIENCE)
    tap.stdin.close()
    wait_for(lambda: counted(1, 0, 1), "one to end", timeout=PATIENCE)
    assert len(list(read_job_samples(run.paths))) == 3


def test_samples_leave_the_last_of_the_volume_to_the_output(tmp_path):
    line = samples.JobSample(time=now(), waiting=0, running=1, ended=0)
    with small_disk(tmp_path / "disk", "10m") as disk:
        path = disk.path / "samples/job.jsonl"
        samples.append(path, [line])
        (disk.path / "log").write_bytes(bytes(int(9.7 * MIB)))
        with pytest.raises(OSError, match="nearly full"):
            samples.append(path, [line])
        assert path.read_text().count("\n") == 1
