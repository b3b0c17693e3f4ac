"""Waiting for a condition with a deadline, which tests do in place of sleeping."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

T = TypeVar("T")


def wait_for(
    condition: Callable[[], T | None],
    what: str = "a condition",
    *,
    timeout: float = 30,
    interval: float = 0.02,
) -> T:
    """Calls `condition` until it returns something true, and returns that. `what` follows "waiting for"."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        _require_time_left(deadline, timeout, what, result)
        time.sleep(interval)
    return result


async def wait_for_async(
    condition: Callable[[], Awaitable[T | None] | T | None],
    what: str = "a condition",
    *,
    timeout: float = 30,
    interval: float = 0.02,
) -> T:
    """`wait_for` that lets the event loop run. `condition` may be a plain or a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return cast(T, result)
        _require_time_left(deadline, timeout, what, result)
        await asyncio.sleep(interval)


def _require_time_left(deadline: float, timeout: float, what: str, last: object) -> None:
    if time.monotonic() > deadline:
        raise AssertionError(f"Gave up after {timeout:g} s of waiting for {what}. Last seen: {last!r}")
