from typing import NamedTuple


class Finding(NamedTuple):
    """A cause in one word, and in words that name the object and the fix."""

    reason: str
    message: str
