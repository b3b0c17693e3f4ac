"""Which index entries a frame's blocks get."""

import pytest

from jobscribe.common.blocks import MAX_BLOCK, Block, Stream
from jobscribe.record.index import BlockKind, decode
from jobscribe.record.indexing import OutOfSequence, Progress, index_blocks

OUT, ERR = Stream
DATA, GAP = BlockKind.DATA, BlockKind.GAP
NEW = [Progress(), Progress()]


def test_entries_continue_where_the_log_stood():
    blocks = [Block(OUT, 10, 5, 200), Block(ERR, 3, 7, 300, lost=True), Block(ERR, 10, 2, 400, line_length=9)]

    indexed = index_blocks(4, blocks, [Progress(10), Progress(3, 1)], 50, 100)

    assert list(decode(indexed.entries)) == [
        (200, 50, 10, 5, 4, OUT, DATA),
        (300, 55, 3, 7, 4, ERR, GAP),
        (400, 55, 10, 2, 4, ERR, DATA),
    ]
    assert indexed[1:] == ([Progress(15, 0), Progress(12, 8)], 57, 400, 400, 9)


def test_time_never_goes_back_and_blocks_of_one_time_share_an_entry():
    blocks = [
        Block(OUT, 0, 1, 90),
        Block(OUT, 1, 2, 100),
        Block(ERR, 0, 3, 80),
        Block(ERR, 3, 4, 70, lost=True),
    ]

    indexed = index_blocks(0, blocks, NEW, 0, 100)

    assert list(decode(indexed.entries)) == [
        (100, 0, 0, 3, 0, OUT, DATA),
        (100, 3, 0, 3, 0, ERR, DATA),
        (100, 6, 3, 4, 0, ERR, GAP),
    ]
    assert (indexed.time_ns, indexed.block_time_ns) == (100, 70)


def test_a_shared_entry_is_no_larger_than_a_block():
    blocks = [Block(OUT, 0, MAX_BLOCK - 1, 1), Block(OUT, MAX_BLOCK - 1, 1, 1), Block(OUT, MAX_BLOCK, 1, 1)]

    assert [entry.length for entry in decode(index_blocks(0, blocks, NEW, 0, 0).entries)] == [MAX_BLOCK, 1]


def test_a_block_out_of_sequence_is_refused():
    with pytest.raises(OutOfSequence, match="stderr stands at byte 2, not at 3"):
        index_blocks(0, [Block(ERR, 0, 2, 1), Block(ERR, 3, 1, 2)], NEW, 0, 0)
