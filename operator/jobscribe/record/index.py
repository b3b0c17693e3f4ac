"""The format of the index, which records the stream, attempt and time of each block in a log file.

Each log file has its own index, so both are removed together and recovery reads only the last one. Entries
have a fixed size, so a reader can bisect them or walk them backwards.
"""

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from jobscribe.common.blocks import Stream

_BODY = struct.Struct("<QQQQIBB2x")
_CHECKSUM = struct.Struct("<I")
_ROW = struct.Struct(f"{_BODY.format}4x")
ENTRY_SIZE = _BODY.size + _CHECKSUM.size
# Where these fields begin in an entry.
_ATTEMPT_AT, _STREAM_AT, _KIND_AT = 32, 36, 37


class BlockKind(IntEnum):
    # `length` bytes of the stream lie at `file_offset`.
    DATA = 1
    # `length` bytes of the stream were dropped, and take no space in the file.
    GAP = 2
    # Starts an index: earlier files cover the stream up to `stream_offset`, with `length` bytes of gaps.
    CARRY = 3


class IndexEntry(NamedTuple):
    # When the tap received the first byte. Within one worker's log, times never decrease.
    time_ns: int
    file_offset: int
    stream_offset: int
    length: int
    attempt: int
    stream: Stream
    kind: BlockKind

    @property
    def file_end(self) -> int:
        return self.file_offset + (self.length if self.kind is BlockKind.DATA else 0)

    @property
    def stream_end(self) -> int:
        return self.stream_offset + (0 if self.kind is BlockKind.CARRY else self.length)


_STREAMS = {stream.value: stream for stream in Stream}
_KINDS = {kind.value: kind for kind in BlockKind}


# An IndexEntry's fields as plain numbers, which are ten times cheaper to make.
Row = tuple[int, int, int, int, int, int, int]


def encode(entry: Row) -> bytes:
    body = _BODY.pack(*entry)
    return body + _CHECKSUM.pack(zlib.crc32(body))


def decode(data: bytes) -> Iterator[IndexEntry]:
    """Yields entries up to the first invalid one, which a crash or a write in progress can leave."""
    for start in range(0, len(data) - ENTRY_SIZE + 1, ENTRY_SIZE):
        body = data[start : start + _BODY.size]
        time_ns, file_offset, stream_offset, length, attempt, stream, kind = _BODY.unpack(body)
        intact = _CHECKSUM.unpack_from(data, start + _BODY.size)[0] == zlib.crc32(body)
        if not intact or stream not in _STREAMS or kind not in _KINDS:
            return
        yield IndexEntry(time_ns, file_offset, stream_offset, length, attempt, _STREAMS[stream], _KINDS[kind])


_ANY_ENTRY = encode(IndexEntry(0, 0, 0, 0, 0, Stream.STDOUT, BlockKind.DATA))


def decode_rows(data: bytes, count: int) -> list[Row]:
    """Returns `count` entries, or nothing unless all of them are intact."""
    return list(_ROW.iter_unpack(data)) if _are_intact(data, count) else []


def last_of_each_stream(data: bytes) -> list[IndexEntry]:
    """Returns each stream's last entry if all are intact DATA entries of one attempt, or else nothing."""
    count = len(data) // ENTRY_SIZE
    if not count or not _are_intact(data, count) or data[_KIND_AT::ENTRY_SIZE].count(BlockKind.DATA) < count:
        return []
    if any(data[at::ENTRY_SIZE].count(data[at]) < count for at in range(_ATTEMPT_AT, _STREAM_AT)):
        return []
    streams = data[_STREAM_AT::ENTRY_SIZE]
    if sum(map(streams.count, Stream)) < count:
        return []
    starts = sorted(streams.rfind(stream) * ENTRY_SIZE for stream in Stream if stream in streams)
    return [entry for start in starts for entry in decode(data[start : start + ENTRY_SIZE])]


def _are_intact(data: bytes, count: int) -> bool:
    return len(data) == count * ENTRY_SIZE and zlib.crc32(data) == _checksum_of(count)


@lru_cache(maxsize=64)
def _checksum_of(count: int) -> int:
    # Each entry ends with its own CRC, so any `count` intact entries together have the same CRC.
    return zlib.crc32(_ANY_ENTRY * count)
