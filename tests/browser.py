"""A page in the machine's own Chromium. Import both fixtures into the conftest.py or the test that wants one:

    from tests.browser import browser, page  # noqa: F401

A test fails if its page throws, logs an error, has a request fail, or asks for anything beyond loopback.
One that provokes an error names it first: `may_fail(page, "status of 400")`.
"""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import pytest
from playwright.sync_api import (
    Browser,
    BrowserContext,
    ConsoleMessage,
    Page,
    Request,
    expect,
    sync_playwright,
)

from tests.machine import lacking

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_PACKAGES = ("chromium", "fonts-dejavu-core")
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]
_PATIENCE_MS = 30_000
_EXCUSES: WeakKeyDictionary[BrowserContext, list[str]] = WeakKeyDictionary()


def find_chromium() -> str:
    # Tests that run side by side would trip over apt's lock.
    with (Path(tempfile.gettempdir()) / f"jobscribe-chromium-{os.getuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _on_path() and os.geteuid() == 0 and shutil.which("apt-get"):
            print(f"Will install with apt-get: {' '.join(_PACKAGES)}")
            apt = ["apt-get", "-qq", "-y", "-o", "DPkg::Lock::Timeout=300"]
            install = ["install", "--no-remove", "--no-upgrade", "--no-install-recommends", *_PACKAGES]
            for verb in (["update"], install):
                subprocess.run(
                    [*apt, *verb], check=True, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
                )
    if not (found := _on_path()):
        lacking("Chromium on PATH")
    return found


def _on_path() -> str:
    return next(filter(None, map(shutil.which, _NAMES)), "")


def may_fail(page: Page, *words: str) -> None:
    """From now on, the test passes over errors in the console that hold any of these."""
    _EXCUSES[page.context].extend(words)


# Not for the whole session: Playwright keeps an event loop running, beside which no asyncio test can start.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    path = find_chromium()
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        yield launched
        launched.close()


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    context = browser.new_context(viewport={"width": 1280, "height": 800}, timezone_id="UTC", locale="en-GB")
    context.set_default_timeout(_PATIENCE_MS)
    faults: list[str] = []
    excuses = _EXCUSES[context] = []

    def check_request(request: Request) -> None:
        if urlsplit(request.url).hostname not in (None, "localhost", "127.0.0.1"):
            faults.append(f"asked for {request.url}")

    def check_message(message: ConsoleMessage) -> None:
        # Chromium logs each request that fails or is refused, and each breach of the page's policy.
        if message.type == "error" and not any(words in message.text for words in excuses):
            faults.append(f"{message.text} ({message.location['url']})")

    context.on("request", check_request)
    context.on("console", check_message)
    context.on("weberror", lambda thrown: faults.append(thrown.error.stack or thrown.error.message))
    yield context.new_page()
    context.close()
    assert not faults, "\n".join(faults)
