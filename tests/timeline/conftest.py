from tests.browser import browser, page  # noqa: F401
from tests.cli.conftest import cli  # noqa: F401
