"""--grep over whole blocks. Lines are cut out only around a match."""

import re
from collections.abc import Iterable

from jobscribe.errors import UserError

_SPECIAL = re.compile(r"[.^$*+?{}\[\]\\|()\n]")
# A pattern with one of these may match or see a line end, so in a block it would not act as on one line.
_SEES_LINE_ENDS = re.compile(r"\[\^|\\[^dwbS\W]|\(\?(?!i\)|:)|[\x00-\x0a]")
# In a line too long to hold, a match is found if it is no longer than this.
OVERLAP = 1 << 16
# With more than a match in so many bytes, testing every line is the faster way.
_DENSE = 512


class Search:
    def __init__(self, pattern: str) -> None:
        try:
            self._regex = re.compile(pattern, re.MULTILINE)
        except (re.error, OverflowError, RecursionError) as error:
            raise UserError(
                f"--grep {pattern!r} is not a regular expression: {error}.",
                fix="Put a backslash before a character such as ( or [ to search for it as it is.",
            ) from None
        self._word = None if _SPECIAL.search(pattern) else _encode(pattern)
        self._by_line = _SEES_LINE_ENDS.search(pattern) is not None

    def select(self, lines: bytes) -> bytes:
        """The lines that match. The last one of `lines` ends with a newline too."""
        if self._word is not None:
            return _select_word(self._word, lines)
        return _encode(self._select_regex(_decode(lines)))

    def finds_in(self, pieces: Iterable[bytes], *, from_start: bool = True) -> bool:
        """Whether one line matches, given in pieces since it may be of any length."""
        window = "" if from_start else " "
        # Searching from the second character keeps ^ from matching where a window merely begins.
        start = len(window)
        remaining = iter(pieces)
        piece = next(remaining, None)
        while piece is not None:
            window += _decode(piece).removesuffix("\n")
            piece = next(remaining, None)
            match = self._regex.search(window, start)
            # Likewise $, where a window merely ends.
            if match and (piece is None or match.end() < len(window) or len(match[0]) > OVERLAP):
                return True
            if len(window) > OVERLAP:
                window, start = window[-OVERLAP:], 1
        return False

    def _select_regex(self, text: str) -> str:
        found: list[str] = []
        start = 0
        while not self._by_line and not _is_dense(len(found), start):
            match = self._regex.search(text, start, len(text) - 1) if start < len(text) else None
            if match is None:
                return "".join(found)
            first = text.rfind("\n", 0, match.start()) + 1
            start = text.index("\n", match.start()) + 1
            found.append(text[first:start])
        found += [line + "\n" for line in filter(self._regex.search, text[start:].split("\n")[:-1])]
        return "".join(found)


def _select_word(word: bytes, lines: bytes) -> bytes:
    found: list[bytes] = []
    start = 0
    while not _is_dense(len(found), start):
        at = lines.find(word, start)
        if at < 0 or start == len(lines):
            return b"".join(found)
        first = lines.rfind(b"\n", 0, at) + 1
        start = lines.index(b"\n", at) + 1
        found.append(lines[first:start])
    found += [line + b"\n" for line in lines[start:].split(b"\n")[:-1] if line.find(word) >= 0]
    return b"".join(found)


def _is_dense(matches: int, searched: int) -> bool:
    return matches > 32 and matches * _DENSE > searched


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
