"""Prints figures, and keeps them as JSON and Markdown with the machine that gave them."""

import json
import os
import platform
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from benchmarks.bench import ROOT
from benchmarks.figures import Figure

_COLUMNS = ("Measure", "Median (range)", "Beside", "Ratio", "Target", "Met")
_TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass
class Report:
    folder: Path
    setting: dict[str, str]
    figures: list[Figure] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add(self, figure: Figure) -> None:
        self.figures.append(figure)
        name, value, peer, ratio, target, _ = _cells(figure)
        verdict = {True: "met", False: "MISSED", None: ""}[figure.met]
        details = filter(None, [value, peer, ratio and f"ratio {ratio}", target and f"target {target}"])
        print(f"{verdict:7}{name}: {'; '.join(details)}", flush=True)
        self.save()

    def fail(self, part: str, why: str) -> None:
        self.failures.append(f"{part}: {why}")
        print(f"FAILED {part}: {why}", flush=True)
        self.save()

    def take_in(self, folder: Path) -> None:
        """Adds what another process has already printed."""
        saved = json.loads((folder / "results.json").read_text())
        self.setting = saved["setting"] | self.setting
        self.figures += map(Figure.from_json, saved["figures"])
        self.failures += saved["failures"]
        self.save()

    def summary(self) -> str:
        verdicts = [figure.met for figure in self.figures]
        counts = f"{verdicts.count(True)}, missed: {verdicts.count(False)}"
        return (
            f"Targets met: {counts}. Parts that failed: {len(self.failures)}. See {self.folder}/results.md."
        )

    def save(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        figures = [figure.to_json() for figure in self.figures]
        results = {"setting": self.setting, "figures": figures, "failures": self.failures}
        (self.folder / "results.json").write_text(json.dumps(results, indent=2) + "\n")
        rows = [_COLUMNS, ["---"] * len(_COLUMNS), *map(_cells, self.figures)]
        lines = [
            *(f"- {name}: {value}" for name, value in self.setting.items()),
            *(f"- FAILED {failure}" for failure in self.failures),
            "",
            *(f"| {' | '.join(row)} |" for row in rows),
        ]
        (self.folder / "results.md").write_text("\n".join(lines) + "\n")


def describe_machine(scratch: Path) -> dict[str, str]:
    models = [
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")
    ]
    processor = models[0].partition(": ")[2] if models else platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = _output("df", "--output=fstype", str(scratch)).split()[-1]
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return {
        "Hardware": f"{len(os.sched_getaffinity(0))} CPUs ({processor}), {memory:.0f} GiB, {disk}",
        "Software": f"{system}, Linux {platform.release()}, Python {platform.python_version()}",
        "Commit": _output("git", "describe", "--always", "--dirty") or "unknown",
        "Date": f"{datetime.now(UTC):%Y-%m-%d}",
        "Load average at the start": f"{os.getloadavg()[0]:.1f}",
    }


def _output(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()


def _cells(figure: Figure) -> list[str]:
    target = ""
    if figure.target:
        relation, limit = figure.target
        target = f"{relation} {limit:g}{_TIMES if figure.peer else f' {figure.unit}'}"
    return [
        figure.name,
        _spread(figure.samples, figure.unit),
        figure.peer and f"{figure.peer}: {_spread(figure.peer_samples, figure.unit)}",
        "" if figure.ratio is None else f"{_number(figure.ratio)}{_TIMES}",
        target,
        {True: "yes", False: "**no**", None: ""}[figure.met],
    ]


def _spread(samples: list[float], unit: str) -> str:
    extremes = f" ({_number(min(samples))} to {_number(max(samples))})" if len(samples) > 1 else ""
    return f"{_number(median(samples))} {unit}{extremes}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
