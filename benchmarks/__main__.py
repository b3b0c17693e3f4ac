"""`make bench`: measures the chosen parts, and reports each figure beside its target."""

import argparse
import compileall
import importlib
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import parts
from benchmarks.bench import BUILD, ROOT, Bench
from benchmarks.processes import running, unwind_on_signals
from benchmarks.report import Report, describe_machine
from tests.e2e.harness.target import Target

_CLUSTER = str(ROOT / "tests/cluster/cluster")
_CLEAN_UP_SECONDS = 240


def _parse_arguments() -> argparse.Namespace:
    known = (*parts.LOCAL, *parts.ON_CLUSTER)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)}; or local, or cluster")
    parser.add_argument("--quick", action="store_true", help="a small scale, which shows only that it runs")
    parser.add_argument("--out", type=Path, default=BUILD, help="the folder for results.json and results.md")
    parser.add_argument("--scratch", type=Path, default=BUILD, help="a folder on the disk to measure")
    parser.add_argument("--nested", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    groups = {"local": parts.LOCAL, "cluster": parts.ON_CLUSTER}
    chosen = {part for word in arguments.parts or known for part in groups.get(word, [word])}
    if unknown := chosen.difference(known):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join([*known, *groups])}")
    arguments.parts = [part for part in known if part in chosen]
    return arguments


def _measure(part: str, bench: Bench, report: Report) -> None:
    print(f"\n{part}", flush=True)
    began = time.monotonic()
    try:
        for figure in importlib.import_module(f"benchmarks.parts.{part}").measure(bench):
            report.add(figure)
    except Exception as error:
        traceback.print_exc()
        report.fail(part, f"{type(error).__name__}: {error}")
    print(f"       ({time.monotonic() - began:.0f} s)", flush=True)


def _cluster_is_running() -> bool:
    return subprocess.run([_CLUSTER, "running"], capture_output=True).returncode == 0


def _measure_on_test_cluster(chosen: list[str], bench: Bench, report: Report) -> None:
    """In another process, since only those in the cluster's network namespace can reach it."""
    if _cluster_is_running():
        enter = [_CLUSTER, "exec"]
    elif (check := subprocess.run([_CLUSTER, "check"], capture_output=True, text=True)).returncode:
        report.fail("cluster", (check.stdout + check.stderr).strip())
        return
    else:
        enter = [str(ROOT / "scripts/with-cluster")]
    with bench.folder() as out:
        options = ["--nested", f"--out={out}", f"--scratch={out}", *(["--quick"] if bench.quick else [])]
        command = [*enter, sys.executable, "-m", "benchmarks", *options, *chosen]
        with running(command, grace=_CLEAN_UP_SECONDS, cwd=ROOT) as nested:
            nested.wait()
        if (out / "results.json").exists():
            report.take_in(out)
        if nested.returncode:
            report.fail("cluster", f"its parts ended with status {nested.returncode}")


def main(arguments: argparse.Namespace) -> int:
    local = [part for part in arguments.parts if part in parts.LOCAL]
    on_cluster = [part for part in arguments.parts if part in parts.ON_CLUSTER]
    # As pip and the image do. A checkout under PYTHONDONTWRITEBYTECODE would compile at every start.
    compileall.compile_dir(ROOT / "operator/jobscribe", quiet=1)
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=arguments.scratch.absolute()) as scratch:
        bench = Bench(Path(scratch), arguments.quick)
        report = Report(arguments.out, describe_machine(bench.scratch))
        warnings = ["The quick scale says nothing about the targets."] if bench.quick else []
        if local and _cluster_is_running():
            warnings.append("A test cluster is running, and takes CPU from the parts that need none.")
        if warnings:
            report.setting["Warning"] = " ".join(warnings)
        if not arguments.nested:
            print(*(f"{name}: {value}" for name, value in report.setting.items()), sep="\n", flush=True)
        for part in local:
            _measure(part, bench, report)
        if on_cluster and arguments.nested:
            report.setting["Image on the cluster"] = Target.from_environment().image
            for part in on_cluster:
                _measure(part, bench, report)
        elif on_cluster:
            _measure_on_test_cluster(on_cluster, bench, report)
    if arguments.nested:
        return 0
    print(f"\n{report.summary()}")
    return 1 if report.failures else 0


if __name__ == "__main__":
    unwind_on_signals()
    try:
        sys.exit(main(_parse_arguments()))
    except KeyboardInterrupt:
        sys.exit(130)
