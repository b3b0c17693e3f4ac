from jobscribe.common.blocks import Stream
from jobscribe.record.index import (
    ENTRY_SIZE,
    BlockKind,
    IndexEntry,
    decode,
    encode,
    last_of_each_stream,
)

ENTRIES = [IndexEntry(2**62, 1, 2**40, 3, 2**32 - 1, Stream.STDERR, kind) for kind in BlockKind]
ENCODED = b"".join(map(encode, ENTRIES))


def test_an_index_that_is_cut_anywhere_gives_its_whole_entries() -> None:
    for length in range(len(ENCODED) + 1):
        assert list(decode(ENCODED[:length])) == ENTRIES[: length // ENTRY_SIZE]


def test_any_flipped_bit_ends_the_index_there() -> None:
    for bit in range(len(ENCODED) * 8):
        damaged = bytearray(ENCODED)
        damaged[bit // 8] ^= 1 << bit % 8
        assert list(decode(bytes(damaged))) == ENTRIES[: bit // 8 // ENTRY_SIZE]


def test_the_zeros_that_a_power_cut_leaves_are_no_entry() -> None:
    assert list(decode(ENCODED + bytes(ENTRY_SIZE) + ENCODED)) == ENTRIES


def test_rows_are_encoded_as_entries_are() -> None:
    assert b"".join(encode(tuple(map(int, entry))) for entry in ENTRIES) == ENCODED


def test_only_intact_data_of_one_attempt_is_summed_up() -> None:
    out, err = Stream
    streams = (out, err, err, out, out)
    entries = [IndexEntry(n, n, n, 1, 7, stream, BlockKind.DATA) for n, stream in enumerate(streams)]
    encoded = b"".join(map(encode, entries))

    assert last_of_each_stream(encoded) == [entries[2], entries[4]]
    assert last_of_each_stream(encoded[:-1]) == last_of_each_stream(b"\1" + encoded[1:]) == []
    for change in ({"kind": BlockKind.GAP}, {"attempt": 7 + (1 << 24)}, {"stream": 2}):
        assert last_of_each_stream(encode(entries[0]._replace(**change)) + encoded) == []
