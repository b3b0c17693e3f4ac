"""These tests share a namespace, since its archive takes as long to start as their jobs take to run."""

import os
from collections.abc import Callable, Iterator

import pytest

from tests.e2e.harness import Chart, Jobs, Namespace, Target
from tests.e2e.harness.target import variable
from tests.e2e.why.asking import Asker


@pytest.fixture(scope="session")
def namespace(target: Target, chart: Chart) -> Iterator[Namespace]:
    shared = Namespace(target, "debugging")
    shared.create()
    yield shared
    if not os.environ.get(variable("keep")):
        shared.delete()


@pytest.fixture(scope="session")
def asker(namespace: Namespace, tmp_path_factory: pytest.TempPathFactory) -> Asker:
    return Asker(namespace, tmp_path_factory.mktemp("debugging"))


@pytest.fixture
def ask(asker: Asker) -> Iterator[Asker]:
    with asker:
        yield asker


@pytest.fixture
def jvm_jobs(need: Callable[[str], str]) -> Jobs:
    return Jobs(need("jvm_image"))
