"""atheris targets for the parsers: `python tests/fuzz/targets.py TARGET CORPUS [libFuzzer's flags]`."""

import contextlib
import sys
import zlib
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["jobscribe"]):
    from jobscribe.common.blocks import MAX_BLOCK, Block, Stream
    from jobscribe.record import index
    from jobscribe.wire import channel, data


def data_frame(frame: bytes) -> None:
    """A frame is refused, or is what its own blocks encode to, and fits the index."""
    try:
        urgent, packed, start = data.decode(frame)
    except channel.WireError:
        return
    blocks = list(map(Block.of, packed))
    assert sum(block.length for block in blocks if not block.lost) == len(frame) - start <= MAX_BLOCK
    again = b"".join(data.encode([(block, b"") for block in blocks], urgent=urgent)) + frame[start:]
    decoded = data.decode(again)
    assert decoded._replace(blocks=list(decoded.blocks)) == (urgent, blocks, start)
    for block in blocks:
        entry = index.IndexEntry(
            block.time_ns, 0, block.end, block.length, 0, block.stream, index.BlockKind.DATA
        )
        assert list(index.decode(index.encode(entry))) == [entry]


def message_frame(frame: bytes) -> None:
    header, body = frame[: channel.HEADER.size].ljust(channel.HEADER.size), frame[channel.HEADER.size :]
    with contextlib.suppress(channel.WireError):
        kind, length = channel.parse_header(header, channel.MAX_MESSAGE)
        assert length <= channel.MAX_MESSAGE
        assert isinstance(channel.parse_message(kind, body), dict) and kind is not channel.FrameKind.ERROR


def index_file(contents: bytes) -> None:
    """Also with right checksums, which a fuzzer would never find."""
    size = index.ENTRY_SIZE
    bodies = [contents[start : start + size - 4] for start in range(0, len(contents), size)]
    checked = b"".join(body + zlib.crc32(body).to_bytes(4, "little") for body in bodies)
    for candidate in (contents, checked):
        entries = list(index.decode(candidate))
        for position, entry in enumerate(entries):
            # The last six bytes are padding and the checksum.
            assert candidate.startswith(index.encode(entry)[:-6], position * size)
        assert list(index.decode(candidate[: len(entries) * size])) == entries


_PIECES = [(Block(Stream.STDOUT, 0, 3, 1), b"hi\n"), (Block(Stream.STDERR, 5, 9, 2, lost=True), b"")]
SEEDS = {
    data_frame: b"".join(data.encode(_PIECES, urgent=True)),
    message_frame: channel.HEADER.pack(channel.FrameKind.HELLO, 27) + b'{"version": 1, "a": [null]}',
    index_file: b"".join(
        index.encode(index.IndexEntry(1, 2, 3, 4, 5, Stream.STDERR, kind)) for kind in index.BlockKind
    ),
}

if __name__ == "__main__":
    target = {target.__name__: target for target in SEEDS}[sys.argv.pop(1)]
    Path(sys.argv[1], "seed").write_bytes(SEEDS[target])
    atheris.Setup(sys.argv, atheris.instrument_func(target))
    atheris.Fuzz()
