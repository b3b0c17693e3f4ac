"""Encodes and decodes DATA frames, which hold a count, that many block headers, and the blocks' bytes."""

import struct
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import NamedTuple, Self

from jobscribe.common.blocks import MAX_BLOCK, Block, BlockFields, Piece, Stream
from jobscribe.wire.channel import WireError

MAX_BLOCKS = 4096
# From a linger of this many seconds on, a sidecar also waits for each ACK, and the archive sends it at once.
# So an archive that falls behind gets fewer, larger frames, and can catch up.
LONG_LINGER = 1.0
_HEAD = struct.Struct("!?H")
_BLOCK = struct.Struct("!BQQQ?Q")
MAX_DATA_FRAME = _HEAD.size + MAX_BLOCKS * _BLOCK.size + MAX_BLOCK
# Offsets and times must stay below this, so that the index and datetime can hold them.
_MAX_NUMBER = 1 << 62


class PackedBlocks:
    """Block headers as a frame holds them. Iterating yields each as a plain tuple.

    A large job sends 100,000 blocks a second, so they are unpacked only while they are being used.
    """

    __slots__ = ("_headers", "longest_line", "lost", "size")

    def __init__(self, headers: bytes | bytearray) -> None:
        self._headers = headers
        size = gaps = longest_line = 0
        streams, limit = len(Stream), _MAX_NUMBER
        for stream, offset, length, time_ns, lost, line_length in self:
            if stream >= streams or not length or offset + length >= limit or time_ns >= limit:
                raise WireError("a block's stream, length or time is out of range")
            if lost:
                gaps += length
            else:
                size += length
            if line_length > longest_line:
                longest_line = line_length
        self.size, self.lost, self.longest_line = size, gaps, longest_line

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> Self:
        return cls(_pack(blocks))

    def __iter__(self) -> Iterator[BlockFields]:
        return _BLOCK.iter_unpack(self._headers)

    def __len__(self) -> int:
        return len(self._headers) // _BLOCK.size


class DataFrame(NamedTuple):
    # The spool is filling up, so the archive should sync and acknowledge at once.
    urgent: bool
    blocks: PackedBlocks
    payload_start: int


def batches(pieces: Iterable[Piece], frame_size: int = MAX_BLOCK) -> Iterator[list[Piece]]:
    """Groups blocks into as few frames as the limits allow. A block over `frame_size` gets its own frame."""
    batch: list[Piece] = []
    size = 0
    for piece in pieces:
        if (batch and size + len(piece[1]) > frame_size) or len(batch) == MAX_BLOCKS:
            yield batch
            batch, size = [], 0
        batch.append(piece)
        size += len(piece[1])
    if batch:
        yield batch


def encode(batch: list[Piece], *, urgent: bool) -> list[bytes | memoryview]:
    headers = _pack(block for block, _ in batch)
    return [_HEAD.pack(urgent, len(batch)) + headers, *(data for _, data in batch)]


def _pack(blocks: Iterable[Block]) -> bytes:
    return b"".join(starmap(_BLOCK.pack, blocks))


def decode(frame: bytes | bytearray) -> DataFrame:
    urgent, count = _HEAD.unpack_from(frame) if len(frame) >= _HEAD.size else (False, 0)
    start = _HEAD.size + count * _BLOCK.size
    if not 0 < count <= MAX_BLOCKS or start > len(frame):
        raise WireError(f"a DATA frame must hold from 1 to {MAX_BLOCKS} blocks")
    blocks = PackedBlocks(frame[_HEAD.size : start])
    if blocks.size != len(frame) - start or blocks.size > MAX_BLOCK:
        raise WireError(f"a DATA frame's blocks must add up to its bytes, and to at most {MAX_BLOCK}")
    return DataFrame(urgent, blocks, start)
