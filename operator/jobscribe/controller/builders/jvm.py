"""Gives a pod's JVMs their logger.properties and their debugger's port."""

from jobscribe.api.program import PodSet
from jobscribe.controller.builders.common import Object


def prepare_jvm(spec: Object, workers: list[Object], sidecar: Object, pods: PodSet) -> None:
    """Changes the pod's spec and its containers in place."""
