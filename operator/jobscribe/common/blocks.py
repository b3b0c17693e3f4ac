"""Defines the block, the unit in which output is read from the spool, sent and stored."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple, Protocol

MAX_BLOCK = 1 << 20


class Stream(IntEnum):
    STDOUT = 0
    STDERR = 1

    @property
    def label(self) -> str:
        return self.name.lower()


# A Block's fields as plain values, which are much cheaper to make.
BlockFields = tuple[int, int, int, int, bool, int]


class Block(NamedTuple):
    """A range of bytes in one attempt's stdout or stderr. Offsets count from 0 in each stream."""

    stream: Stream
    offset: int
    length: int
    time_ns: int
    # The bytes were dropped from the spool, so only their count is known.
    lost: bool = False
    # For the first piece of a line longer than MAX_BLOCK, the length of the whole line.
    line_length: int = 0

    @classmethod
    def of(cls, fields: BlockFields) -> "Block":
        return cls(Stream(fields[0]), *fields[1:])

    @property
    def end(self) -> int:
        return self.offset + self.length


class Blocks(Protocol):
    """Blocks that can be gone through more than once."""

    def __iter__(self) -> Iterator[BlockFields]: ...
    def __len__(self) -> int: ...


Piece = tuple[Block, bytes | memoryview]
