"""Buffers the last lines of output that does not fit on the volume, for a run that can wait no longer.

The run's pods are terminating, and their spools go with them. So the attempt is sealed with an exact gap,
followed by the last lines of each stream, which usually say why the program ended.
"""

from collections.abc import Iterable, Iterator

from jobscribe.common.blocks import Block, BlockFields, Stream

LAST_BYTES = 16 << 10

Piece = tuple[Block, bytes]


def pieces_of(blocks: Iterable[BlockFields], frame: bytes | bytearray, start: int) -> Iterator[Piece]:
    for block in map(Block.of, blocks):
        end = start + (0 if block.lost else block.length)
        yield block, bytes(frame[start:end])
        start = end


class TailBuffer:
    """Buffered output is not acknowledged, so the sidecar sends it again if the connection breaks."""

    def __init__(self) -> None:
        # In each stream, the dropped range, which comes before the kept pieces.
        self._gaps: dict[Stream, Block] = {}
        self._kept: list[Piece] = []

    def __bool__(self) -> bool:
        return bool(self._gaps or self._kept)

    @property
    def size(self) -> int:
        return sum(len(data) for _, data in self._kept)

    def add(self, pieces: Iterable[Piece], *, keep: int = LAST_BYTES) -> None:
        remaining = dict.fromkeys(Stream, keep)
        kept, skipped = [], []
        for block, data in reversed([*self._kept, *pieces]):
            cut = block.length if block.lost else _first_kept(data, remaining[block.stream], keep)
            if cut < block.length:
                rest = block._replace(offset=block.offset + cut, length=block.length - cut, line_length=0)
                kept.append((rest, data[cut:]))
            if cut:
                skipped.append(block._replace(length=cut, lost=True, line_length=0))
            remaining[block.stream] = 0 if cut else remaining[block.stream] - block.length
        self._kept = kept[::-1]
        for block in reversed(skipped):
            first = self._gaps.get(block.stream, block)
            self._gaps[block.stream] = first._replace(length=block.end - first.offset)

    def take_gaps(self) -> list[Block]:
        gaps, self._gaps = self._gaps, {}
        return list(gaps.values())

    def take_kept(self) -> tuple[list[Block], bytes]:
        kept, self._kept = self._kept, []
        return [block for block, _ in kept], b"".join(data for _, data in kept)


def _first_kept(data: bytes, remaining: int, keep: int) -> int:
    if len(data) <= remaining:
        return 0
    start = len(data) - remaining
    # Keep whole lines, unless the last line alone is too long.
    return data.find(b"\n", start - 1, len(data) - 1) + 1 or (start if remaining == keep else len(data))
