"""Renders the chart with the real helm."""

import json
import subprocess
from pathlib import Path
from typing import Any

import yaml

from tests.machine import program

CHART = Path(__file__).parents[2] / "helm/jobscribe"


def template(**values: Any) -> subprocess.CompletedProcess[str]:
    helm = program("helm")
    command = [helm, "template", "jobscribe", str(CHART), "-n", "team", "--kube-version", "1.34.0", "-f", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(**values: Any) -> list[dict[str, Any]]:
    done = template(**values)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each]
