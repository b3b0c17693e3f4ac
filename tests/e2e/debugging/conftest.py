from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.e2e.harness import Jobs, Namespace
from tests.e2e.why.asking import Asker


@pytest.fixture
def ask(namespace: Namespace, tmp_path: Path) -> Iterator[Asker]:
    with Asker(namespace, tmp_path) as asker:
        yield asker


@pytest.fixture
def jvm_jobs(need: Callable[[str], str]) -> Jobs:
    return Jobs(need("jvm_image"))
