"""The filters that look at lines, levels and then --grep, for one stream."""

import copy
from collections.abc import Callable, Iterable, Mapping

from jobscribe.record.levels import LevelFilter
from jobscribe.record.reading.events import Query
from jobscribe.record.reading.search import Search

# How far to look back for the line that a stack trace belongs to.
CONTEXT = 1 << 16


class Sieve:
    def __init__(self, levels: LevelFilter[bytes] | None, search: Search | None) -> None:
        self._levels, self._search = levels, search
        # The size of the last lines, whose fate depends on the next.
        self.undecided = 0
        self._released = b""
        # The end of the blocks in which the search found nothing, and whose levels were not worked out.
        self._unread = b""

    @property
    def needs_context(self) -> bool:
        return self._levels is not None

    def select(self, lines: bytes) -> bytes:
        if self._levels:
            if self._search and not (self.undecided or self._released or self._search.select(lines)):
                self._unread = last_lines(self._unread + lines[-CONTEXT - 1 :])
                return b""
            lines, self._released = self._released + self._by_level(self._levels, lines), b""
        return self._grep(lines)

    def pass_over(self, lines: bytes) -> None:
        """Learn from lines that come before those that are wanted."""
        if self._levels:
            self._by_level(self._levels, lines)

    def wants_line(self, head: bytes) -> bool:
        """Decide at once on a line of which only the start is known."""
        if not self._levels:
            return True
        self._by_level(self._levels, b"")
        shown = self._levels.feed(head, b"") + self._levels.flush()
        self._released += b"".join(shown)
        self.undecided = 0
        return b"" in shown

    def finds_in(self, pieces: Iterable[bytes], *, from_start: bool) -> bool:
        return self._search is None or self._search.finds_in(pieces, from_start=from_start)

    def flush(self) -> bytes:
        """The lines that were waiting for the next, which is not to come soon."""
        if not self._levels:
            return b""
        lines, self._released, self.undecided = self._released + b"".join(self._levels.flush()), b"", 0
        return self._grep(lines)

    def _grep(self, lines: bytes) -> bytes:
        return self._search.select(lines) if self._search and lines else lines

    def _by_level(self, levels: LevelFilter[bytes], lines: bytes) -> bytes:
        unread, self._unread = self._unread, b""
        for line in unread.split(b"\n")[:-1]:
            levels.feed(line, line + b"\n")
        shown = []
        for line in lines.split(b"\n")[:-1]:
            shown += levels.feed(line, line + b"\n")
        self.undecided = sum(map(len, copy.copy(levels).flush()))
        return b"".join(shown)


def last_lines(lines: bytes) -> bytes:
    """The whole lines within the last CONTEXT bytes."""
    return lines if len(lines) <= CONTEXT else lines[-CONTEXT:].partition(b"\n")[2]


def sieve_maker(query: Query, job_levels: Mapping[str, str]) -> Callable[[], Sieve] | None:
    """None if the query wants the stored bytes as they are, with no regard to lines."""
    if query.raw and query.level is None and query.grep is None and query.tail is None:
        return None
    levels = {} if query.raw and query.level is None else job_levels
    search = None if query.grep is None else Search(query.grep)
    if LevelFilter[bytes](levels, query.level).shows_everything:
        return lambda: Sieve(None, search)
    return lambda: Sieve(LevelFilter(levels, query.level), search)
