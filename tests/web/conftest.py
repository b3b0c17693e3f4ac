"""One server for each module. Its tests keep apart by the names of their jobs."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from tests.browser import browser, page  # noqa: F401
from tests.cli.command import Cli
from tests.web.serving import Ui


@pytest.fixture(scope="module")
def cli(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cli]:
    with Cli(tmp_path_factory.mktemp("home")) as command:
        command.folder.mkdir()
        yield command


@pytest.fixture(scope="module")
def ui(cli: Cli) -> Iterator[Ui]:
    with closing(Ui(cli, "--local")) as started:
        yield started
