"""Lets the sidecar see the program's own log files."""

from jobscribe.api.program import PodSet
from jobscribe.controller.builders.common import Object


def share_own_files(spec: Object, workers: list[Object], sidecar: Object, pods: PodSet) -> None:
    """Changes the pod's spec and its containers in place."""
