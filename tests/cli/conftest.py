from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.cli.command import Cli


@pytest.fixture
def cli(tmp_path: Path) -> Iterator[Cli]:
    with Cli(tmp_path / "home") as command:
        yield command
