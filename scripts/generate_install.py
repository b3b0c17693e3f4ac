"""Renders the chart into manifests/install.yaml, for an install with plain `kubectl apply`."""

import argparse
import subprocess
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "manifests/install.yaml"
NAMESPACE = "jobscribe-system"
HEADER = "# Generated from helm/jobscribe by `make generate`. docs/install.md shows how to name your image.\n"
# Whatever an object needs comes before it.
ORDER = [
    "Namespace",
    "CustomResourceDefinition",
    "ServiceAccount",
    "ClusterRole",
    "ClusterRoleBinding",
    "Deployment",
]


class Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def without_helm(value: Any) -> Any:
    if isinstance(value, list):
        return [without_helm(each) for each in value]
    if isinstance(value, dict):
        marks = [
            ("app.kubernetes.io/managed-by", "Helm"),
            ("annotations", {"helm.sh/resource-policy": "keep"}),
        ]
        return {key: without_helm(each) for key, each in value.items() if (key, each) not in marks}
    return value


def render() -> str:
    """Parsed and written anew, so that the text does not depend on helm's version."""
    command = ["helm", "template", "jobscribe", "helm/jobscribe", "-n", NAMESPACE, "--kube-version", "1.34.0"]
    rendered = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    labels = {"app.kubernetes.io/name": "jobscribe", "pod-security.kubernetes.io/enforce": "restricted"}
    objects = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}]
    objects += [without_helm(each) for each in yaml.safe_load_all(rendered) if each]
    objects.sort(key=lambda each: (ORDER.index(str(each["kind"])), str(each["metadata"])))
    return HEADER + yaml.dump_all(objects, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the file is stale")
    check = parser.parse_args().check
    text = render()
    if not check:
        OUTPUT.write_text(text, encoding="utf-8")
    elif not OUTPUT.exists() or OUTPUT.read_text(encoding="utf-8") != text:
        raise SystemExit(f"{OUTPUT.relative_to(ROOT)} is stale. Run: make generate")


if __name__ == "__main__":
    main()
