"""How the archive stores output when it has many senders."""

import errno
import os

import pytest

from jobscribe.wire.channel import HEADER, FrameKind
from tests.archive.in_thread import Archive
from tests.open_files import open_paths
from tests.stack import PATIENCE, check_stream, numbers
from tests.waiting import wait_for


@pytest.fixture
def many_senders(monkeypatch: pytest.MonkeyPatch) -> None:
    """Makes a single sender count as many."""
    monkeypatch.setattr("jobscribe.archive.ingest.rate_limits._FRAMES_PER_SECOND", 1)


def test_a_crowded_archive_syncs_every_frame_and_keeps_no_log_open(
    archive: Archive, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("jobscribe.archive.ingest.rate_limits.MAX_UNSYNCED_LOGS", 1)
    monkeypatch.setattr("jobscribe.archive.ingest.rate_limits.RateLimits.commit_seconds", 3600)
    info = archive.open_run()
    paths, senders = archive.paths(info), [archive.sender(info, worker=worker) for worker in (0, 1)]
    for text in (b"first\n", numbers(20_000), b"last\n"):
        senders[0].write(text)

    wait_for(lambda: b"last" in paths.log(0, 0).read_bytes(), "the last frame", timeout=PATIENCE)

    def is_closed() -> bool:
        return str(paths.log(0, 0)) not in open_paths()

    wait_for(is_closed, "the log to be synced and closed", timeout=PATIENCE)
    assert check_stream(paths, b"first\n" + numbers(20_000) + b"last\n") == 0


@pytest.mark.usefixtures("many_senders")
def test_frames_of_every_size_are_stored_in_order(archive: Archive) -> None:
    info, texts = archive.open_run(max_file_size=64 << 10), [b"short\n", numbers(2000), numbers(20_000)] * 4
    senders = [archive.sender(info, worker=worker) for worker in (0, 1)]
    for text in [*texts, *[b"piled up\n"] * 40]:
        senders[0].write(text, urgent=False)

    assert senders[0].await_ack()["linger"] == 2
    senders[0].end()
    assert check_stream(archive.paths(info), b"".join(texts) + b"piled up\n" * 40) == 0


@pytest.mark.usefixtures("many_senders")
def test_a_pod_and_its_replacement_share_a_log(archive: Archive, monkeypatch: pytest.MonkeyPatch) -> None:
    # With one thread for steps, a step that waited for the other pod's commit would wait for ever.
    monkeypatch.setattr("jobscribe.archive.batch_pool._GROW", 1)
    info = archive.open_run()
    senders = {text: archive.sender(info, start_id=text.hex()) for text in (b"old\n", b"new\n")}
    for _ in range(5):
        for text, sender in senders.items():
            sender.write(text, urgent=False)
        for sender in senders.values():
            sender.await_ack()

    for attempt, text in enumerate(senders):
        assert check_stream(archive.paths(info), text * 5, attempt=attempt) == 0


@pytest.mark.parametrize("suffix", [".log.0", ".idx"])
@pytest.mark.usefixtures("many_senders")
def test_a_failed_sync_is_not_acknowledged(
    archive: Archive, monkeypatch: pytest.MonkeyPatch, suffix: str
) -> None:
    info, sync = archive.open_run(), os.fdatasync
    sender = archive.sender(info)

    def failing(fd: int) -> None:
        if os.readlink(f"/proc/self/fd/{fd}").endswith(suffix):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        sync(fd)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", failing)
        sender.write(b"line\n", urgent=False)
        with pytest.raises(AssertionError, match="cannot write to its volume: Input/output error"):
            sender.await_ack()

    again = archive.peer()
    # An entry whose sync failed is written again, and so may count after all.
    if not again.ask(info)[1]["stdout"]:
        again.write(b"line\n")
    again.end()
    assert check_stream(archive.paths(info), b"line\n") == 0


@pytest.mark.usefixtures("many_senders")
def test_a_wave_of_reconnections_lengthens_the_linger(
    archive: Archive, monkeypatch: pytest.MonkeyPatch
) -> None:
    for name, value in {"_WAVE": 0, "_WAVE_GAP_SECONDS": 3600}.items():
        monkeypatch.setattr(f"jobscribe.archive.ingest.rate_limits.{name}", value)
    info = archive.open_run()

    lingers = [archive.peer().ask(info)[1]["linger"] for _ in range(2)]

    assert lingers == [1, 3]


@pytest.mark.parametrize(
    "sent", [b"\7\0", HEADER.pack(FrameKind.DATA, 100) + b"half"], ids=["header", "body"]
)
@pytest.mark.usefixtures("many_senders")
def test_a_sender_that_stops_in_the_middle_of_a_frame_is_dropped(
    archive: Archive, monkeypatch: pytest.MonkeyPatch, sent: bytes
) -> None:
    monkeypatch.setattr("jobscribe.archive.ingest.sidecar_session._FRAME_SECONDS", 0.05)
    sender = archive.sender(archive.open_run())

    sender.socket.sendall(sent)

    assert sender.socket.recv(1) == b""
