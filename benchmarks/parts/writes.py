"""How much the tap slows a program that makes one write for each line."""

from collections.abc import Iterator

from benchmarks import peers
from benchmarks.bench import Bench, interleaved
from benchmarks.figures import Figure
from benchmarks.pod import pod_and_archive
from benchmarks.workload import Workload


def measure(bench: Bench) -> Iterator[Figure]:
    workload = Workload.of(bench.scale(1_000_000, quick=20_000))

    def tapped() -> float:
        with bench.folder() as folder, pod_and_archive(folder) as pod:
            printing = bench.printing(folder, workload, "lines")
            pod.run(printing.command, workload)
            return printing.seconds()

    def piped() -> float:
        with bench.folder() as folder:
            printing = bench.printing(folder, workload, "lines")
            peers.through_cat(printing, folder / "out")
            workload.check_files("cat's output", [folder / "out"])
            return printing.seconds()

    seconds = interleaved(bench.scale(5, quick=1), {"tap": tapped, "cat": piped})
    name = f"A program's time for {workload.lines:,} lines, one write each"
    yield Figure(name, seconds["tap"], "s", ("at most", 1.1), "a pipe into `cat`", seconds["cat"])
