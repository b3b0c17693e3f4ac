"""The burst in a real pod while `kubectl logs -f` watches, beside no console at all and a plain batch Job."""

import contextlib
import inspect
import mmap
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from benchmarks import lines
from benchmarks.bench import Bench, interleaved
from benchmarks.cluster import batch_job, builder, fresh_namespace
from benchmarks.figures import Figure
from benchmarks.processes import running
from benchmarks.workload import Workload
from jobscribe.api import names
from tests.e2e.harness import Namespace
from tests.e2e.harness.kubectl import eventually
from tests.waiting import wait_for

# Prints a burst for each reader of /tmp/took, and tells it how long that took.
_PROGRAM = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
text = b"".join(make_lines({distinct}))
blocks = [text[at : at + (128 << 10)] for at in range(0, len(text), 128 << 10)]
with open(1, "wb") as out:
    while True:
        os.mkfifo("/tmp/took")
        with open("/tmp/took", "w") as took:
            os.unlink("/tmp/took")
            began = time.monotonic()
            for block in blocks * {repeats}:
                out.write(block)
            out.flush()
            took.write(str(time.monotonic() - began))
"""
_TRIGGER = "until [ -p /tmp/took ]; do sleep 0.1; done; cat /tmp/took"
# The spool and the volume each cache a copy, and not all that is freed is used first.
_MEMORY_IN_BURSTS = 5


def _level_the_field(size: int) -> None:
    """A VM's host takes back free memory, and a burst that must fetch it again takes twice as long."""
    os.sync()
    mmap.mmap(-1, _MEMORY_IN_BURSTS * size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


@dataclass
class _Worker:
    namespace: Namespace
    pod: str
    # Empty for the batch Job, whose output nothing keeps.
    job: str = ""
    seconds: list[float] = field(default_factory=list)

    def burst(self, size: int) -> None:
        _level_the_field(size)
        self.seconds.append(float(self.namespace.kubectl.exec(self.pod, "sh", "-c", _TRIGGER)))
        if self.job:
            total = size * len(self.seconds)
            eventually(
                lambda: int(self._on_volume("du -cb $files | tail -1")) >= total, "the burst to arrive"
            )

    def check(self, workload: Workload) -> float:
        """Returns the share of the lines that the volume has, in percent."""
        printed = replace(workload, repeats=workload.repeats * len(self.seconds))
        printed.check_hash(f"job {self.job}'s log", self._on_volume("cat $files | sha256sum"))
        return 100 * int(self._on_volume("cat $files | wc -l")) / printed.lines

    def _on_volume(self, command: str) -> str:
        script = f"files=$(ls -v {names.ARCHIVE_MOUNT}/{self.job}/logs/worker-0.log.*); {command}"
        archive = names.archive_pod_name(names.DEFAULT_CLAIM)
        return self.namespace.kubectl.exec(archive, "sh", "-c", script).split()[0].decode()

    @contextlib.contextmanager
    def watched(self, output: Path) -> Iterator[None]:
        command = ["kubectl", *self.namespace.kubectl.flags, "logs", "-f", self.pod, "-c", "worker"]
        with output.open("wb") as file, running(command, stdout=file):
            # It gives no sign of having connected.
            time.sleep(2)
            yield
            wait_for(partial(_stands_still, output), "kubectl logs to catch up", timeout=120)


def _stands_still(path: Path) -> bool:
    size = path.stat().st_size
    time.sleep(1)
    return path.stat().st_size == size


def _share_shown(output: Path, printed: int) -> float:
    with output.open("rb") as file:
        return 100 * sum(not line.startswith(b"[jobscribe") for line in file) / printed


def measure(bench: Bench) -> Iterator[Figure]:
    workload = Workload.of(bench.scale(5_000_000, quick=200_000))
    rounds = bench.scale(12, quick=1)
    program = _PROGRAM.format(distinct=workload.lines // workload.repeats, repeats=workload.repeats)
    command = ["python3", "-c", inspect.getsource(lines) + program]
    with fresh_namespace("burst") as namespace, bench.folder() as folder:
        namespace.submit(builder().command("shown", command))
        namespace.submit(builder().command("hidden", command, logging={"console": False}))
        namespace.kubectl.apply(batch_job("plain", command))
        (pod,) = eventually(lambda: namespace.kubectl.items("pods", "job-name=plain"), "the batch Job's pod")
        shown, hidden = (_Worker(namespace, f"{job}-0-0", job) for job in ("shown", "hidden"))
        plain = _Worker(namespace, pod["metadata"]["name"])
        for worker in (shown, hidden, plain):
            namespace.kubectl.wait_ready(worker.pod)

        with shown.watched(folder / "shown"):
            interleaved(rounds, {each.job: partial(each.burst, workload.size) for each in (shown, hidden)})
        with plain.watched(folder / "plain"):
            plain.burst(workload.size)
        kept = min(shown.check(workload), hidden.check(workload))
        ours = _share_shown(folder / "shown", workload.lines * rounds)
        theirs = _share_shown(folder / "plain", workload.lines)

    name = f"{workload.lines:,} lines in a pod"
    yield Figure(f"{name}: kept on the volume", [kept], "%", ("at least", 100))
    yield Figure(f"{name}: shown by `kubectl logs -f`", [ours], "%")
    yield Figure(f"{name}: shown by `kubectl logs -f` for a batch Job", [theirs], "%")
    name += ": the program's time with a console"
    yield Figure(name, shown.seconds, "s", ("at most", 1.1), "without", hidden.seconds)
    yield Figure(name, shown.seconds, "s", None, "in a batch Job", plain.seconds)
