"""A real Prometheus, set up from the chart's PodMonitors as the Prometheus Operator would."""

import contextlib
import json
import re
import subprocess
import urllib.parse
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.e2e.harness.kubectl import Manifest, eventually
from tests.machine import program

_META = "__meta_kubernetes_"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url: str) -> bytes:
    with _DIRECT.open(url, timeout=30) as response:
        return response.read()


@dataclass(frozen=True)
class Prometheus:
    address: str

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        answer = fetch(f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
        return [(each["metric"], float(each["value"][1])) for each in json.loads(answer)["data"]["result"]]

    def wait_for(self, expression: str) -> list[tuple[dict[str, str], float]]:
        return eventually(lambda: self.query(expression), expression)


@contextlib.contextmanager
def running_prometheus(
    folder: Path, objects: list[Manifest], *, kubeconfig: Path, namespaces: list[str]
) -> Iterator[Prometheus]:
    """`namespaces` stands for all of them, so that no other test's pods are scraped."""
    (rule,) = (each for each in objects if each["kind"] == "PrometheusRule")
    (folder / "rules.yaml").write_text(yaml.safe_dump(rule["spec"]))
    monitors = [each for each in objects if each["kind"] == "PodMonitor"]
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [_scrape_config(monitor, kubeconfig, namespaces) for monitor in monitors],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    log = folder / "prometheus.log"
    command = [program("prometheus"), "--web.listen-address=127.0.0.1:0"]
    with log.open("wb") as output, subprocess.Popen(command, cwd=folder, stderr=output) as process:
        try:
            eventually(lambda: "ready to receive" in log.read_text(), f"Prometheus, whose log is {log}")
            yield Prometheus(f"127.0.0.1:{_listening_port(process.pid)}")
        finally:
            process.kill()


def _listening_port(pid: int) -> int:
    sockets = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets.add(str(link.readlink()))
    rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    (address,) = (row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets)
    return int(address.partition(":")[2], 16)


def _scrape_config(monitor: Manifest, kubeconfig: Path, namespaces: list[str]) -> Manifest:
    spec = monitor["spec"]
    (endpoint,) = spec["podMetricsEndpoints"]
    wanted = {name: [value] for name, value in spec["selector"].get("matchLabels", {}).items()}
    wanted |= {each["key"]: each["values"] for each in spec["selector"].get("matchExpressions", [])}
    kept = {f"pod_label_{re.sub('[^a-z0-9]', '_', name)}": values for name, values in wanted.items()}
    kept["pod_container_port_name"] = [endpoint["port"]]
    relabelings = [
        {"action": "keep", "source_labels": [_META + name], "regex": "|".join(values)}
        for name, values in kept.items()
    ]
    relabelings += [
        {"source_labels": [f"{_META}namespace"], "target_label": "namespace"},
        {"source_labels": [f"{_META}pod_name"], "target_label": "pod"},
        *(
            {"source_labels": each["sourceLabels"], "target_label": each["targetLabel"]}
            for each in endpoint.get("relabelings", [])
        ),
    ]
    names = spec["namespaceSelector"].get("matchNames", namespaces)
    return {
        "job_name": monitor["metadata"]["name"],
        "honor_labels": endpoint.get("honorLabels", False),
        "kubernetes_sd_configs": [
            {"role": "pod", "kubeconfig_file": str(kubeconfig), "namespaces": {"names": names}}
        ],
        "relabel_configs": relabelings,
    }
