"""A log query and the events that answer it. The events carry the positions needed to resume."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from jobscribe.common.blocks import Stream
from jobscribe.record.model import RunInfo

# The most lines that -C may ask for.
MAX_CONTEXT = 1000
_STREAMS = len(Stream)


class Query(BaseModel):
    # An older archive must refuse a filter that it does not know, and not ignore it.
    model_config = ConfigDict(frozen=True, extra="forbid")

    # None selects all workers.
    workers: list[int] | None = None
    attempt: NonNegativeInt | None = None
    stream: Stream | None = None
    since_ns: int | None = None
    until_ns: int | None = None
    # The last N lines of each worker, counting only lines that pass the other filters.
    tail: NonNegativeInt | None = None
    # None applies the job's own levels, unless `raw` is set.
    level: str | None = None
    grep: str | None = None
    # Lines of the same stream to add before and after each match of `grep`. `tail` can then only be 0.
    context: int = Field(0, ge=0, le=MAX_CONTEXT)
    raw: bool = False
    follow: bool = False


class LogPosition(NamedTuple):
    """A position in a worker's index: the number of a file, and of an entry in that file."""

    file: int
    entry: int
    # The bytes that the worker had stored before this entry, including those rotated away.
    stored: int


class ResumePoint(BaseModel):
    """Where to resume reading one worker's log."""

    position: LogPosition
    # Where the query began. Nothing before this position is read.
    floor: LogPosition
    # By `stream_key`, the offset up to which a stream has been delivered.
    shown: dict[int, int] = Field(default_factory=dict)
    # Lines to leave out of the next Text, since a tail may begin inside a block.
    skip: int = 0


def stream_key(attempt: int, stream: Stream) -> int:
    return attempt * _STREAMS + stream


class Text(NamedTuple):
    """Whole lines, or part of one line. A raw query with no line filter gets blocks as they are stored."""

    worker: int
    attempt: int
    stream: Stream
    time_ns: int
    # True if this continues a line that an earlier Text began.
    continues: bool
    # The offset in the stream after `data`.
    end: int
    # Resuming from this position misses nothing that follows.
    position: LogPosition
    data: bytes


class Excerpt(NamedTuple):
    """A line that matches, or is near a match. A matching line may come in pieces."""

    text: Text
    is_match: bool
    # This line does not follow the stream's previous Excerpt. Only set if context was asked for.
    starts_group: bool


class Notice(BaseModel):
    """A message about the log, such as a gap or the start of an attempt."""

    kind: Literal["attempt", "gap", "missing", "shortfall"]
    worker: int
    # Unique among the worker's notices of this kind, so that a resumed query does not repeat it.
    key: str
    message: str


class WorkerStarted(BaseModel):
    worker: int
    mark: ResumePoint


class Idle(BaseModel):
    """Nothing more is ready. The client flushes its output, and knows that the reader is alive."""


class End(BaseModel):
    info: RunInfo
    # The run is not closed, and nothing writes to this folder any more.
    orphaned: bool = False
    is_copy: bool = False


Event = Text | Excerpt | Notice | WorkerStarted | Idle | End


class Cursor:
    """Tracks a query's events, so that the query can resume over another connection."""

    def __init__(self) -> None:
        self.marks: dict[int, ResumePoint] = {}
        self._seen_notices: set[tuple[str, int, str]] = set()

    def take(self, event: Event) -> bool:
        """Records an event's position. Returns False for a notice that was already seen."""
        if isinstance(event, Text):
            advance(self.marks[event.worker], event)
        elif isinstance(event, Excerpt):
            advance(self.marks[event.text.worker], event.text)
        elif isinstance(event, WorkerStarted):
            self.marks[event.worker] = event.mark.model_copy(update={"shown": dict(event.mark.shown)})
        elif isinstance(event, Notice):
            key = event.kind, event.worker, event.key
            if key in self._seen_notices:
                return False
            self._seen_notices.add(key)
        return True


def advance(mark: ResumePoint, text: Text) -> None:
    mark.position = text.position
    mark.shown[stream_key(text.attempt, text.stream)] = text.end
    if mark.skip:
        mark.skip = 0
