"""Works out the index entries for blocks that are appended to a log, and where the log then stands."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jobscribe.common.blocks import MAX_BLOCK, BlockFields, Stream
from jobscribe.record.index import BlockKind, encode

_DATA, _GAP = BlockKind.DATA.value, BlockKind.GAP.value


class OutOfSequence(Exception):
    """A block does not start at the offset where its stream's previous block ended."""


class Progress(NamedTuple):
    """Where one stream of an attempt ends, and how many of its bytes were gaps."""

    end: int = 0
    lost: int = 0


class Indexed(NamedTuple):
    entries: bytes
    # The state of the log after the blocks: the attempt's streams, the file's size and the latest time.
    streams: list[Progress]
    file_size: int
    time_ns: int
    # The last block's own time. It may be before `time_ns`, which never goes back.
    block_time_ns: int
    longest_line: int


def index_blocks(
    attempt: int, blocks: Iterable[BlockFields], streams: Sequence[Progress], file_size: int, latest_ns: int
) -> Indexed:
    """Checks and encodes the blocks in one pass, since a large job sends 100,000 of them a second."""
    ends, gaps = [each.end for each in streams], [each.lost for each in streams]
    entries: list[bytes] = []
    time_ns = longest_line = 0
    # The last entry.
    entry_stream = entry_kind = entry_file_offset = entry_offset = entry_length = -1
    for stream, offset, length, time_ns, lost, line_length in blocks:
        if offset != ends[stream]:
            raise OutOfSequence(f"{Stream(stream).label} stands at byte {ends[stream]}, not at {offset}")
        kind = _GAP if lost else _DATA
        is_later = time_ns > latest_ns
        if is_later or stream != entry_stream or kind != entry_kind or entry_length + length > MAX_BLOCK:
            entry_stream, entry_kind = stream, kind
            entry_file_offset, entry_offset, entry_length = file_size, offset, length
            latest_ns = time_ns if is_later else latest_ns
        else:
            # The block has the last entry's time too, so it continues that entry.
            entry_length += length
            entries.pop()
        entries.append(
            encode((latest_ns, entry_file_offset, entry_offset, entry_length, attempt, stream, kind))
        )
        ends[stream] = offset + length
        if lost:
            gaps[stream] += length
        else:
            file_size += length
        if line_length > longest_line:
            longest_line = line_length
    return Indexed(
        b"".join(entries), list(map(Progress, ends, gaps)), file_size, latest_ns, time_ns, longest_line
    )
