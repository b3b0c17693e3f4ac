"""What the archive refuses."""

import json
import os
import threading
from typing import Any

import pytest

from jobscribe.archive.ingest import server
from jobscribe.common.blocks import Block, Stream
from jobscribe.record import store
from jobscribe.record.writer import LogWriter
from jobscribe.wire import data
from jobscribe.wire.channel import HEADER, FrameKind
from jobscribe.wire.handshake import OPERATOR, run_scope, token_for
from tests.archive.in_thread import Archive
from tests.archive.peer import token_of
from tests.stack import KEY, PATIENCE, numbers
from tests.waiting import wait_for


def test_a_token_opens_no_other_run(archive: Archive) -> None:
    own, other = archive.open_run(), archive.open_run()
    before, forger, stray = archive.everything(), archive.peer(), archive.peer()

    forger.hello(run_scope(other.job, other.run), token_of(own), request=forger.request(other))
    stray.hello(run_scope(own.job, own.run), token_of(own), request=stray.request(other))
    assert "not made with this archive's key" in forger.error()
    assert "for another run" in stray.error()
    assert archive.everything() == before


def test_a_token_cannot_update_a_run(archive: Archive) -> None:
    info = archive.open_run()
    posing, sender = archive.peer(), archive.sender(info)

    posing.hello(OPERATOR, token_of(info))
    sender.send(FrameKind.REQUEST, steering={"job": info.job, "run": info.run, "suspended": True})
    assert "not made with this archive's key" in posing.error()
    assert "REQUEST frame was not expected" in sender.error()
    assert not store.read_info(archive.paths(info)).suspended


def test_a_proof_cannot_be_used_twice(archive: Archive) -> None:
    overheard, replay = archive.peer(), archive.peer()
    replay.greeting = overheard.greeting

    assert replay.ask(archive.open_run())[0] is FrameKind.ERROR


def test_a_refusal_shows_only_the_end_of_a_finished_workers_last_attempt(archive: Archive) -> None:
    info = archive.open_run()
    sender = archive.sender(info)
    sender.write(numbers(10_000))
    wait_for(lambda: archive.paths(info).index(0, 0).stat().st_size, "the commit", timeout=PATIENCE)

    assert archive.tail(info, start_id="while it runs", may_start=False) == b""
    sender.end()
    assert archive.tail(info, start_id="restarted").split() == numbers(10_000).split()[-20:]
    assert archive.tail(info, start_id="replaced", pod_uid="new").endswith(b"\n10000\n")
    assert archive.tail(info, start_id="another pod", pod="pod-1", pod_uid="other") == b""
    assert archive.tail(info, start_id="no program", may_start=False) == b""


def test_an_attempt_of_ones_own_does_not_uncover_the_one_before(archive: Archive) -> None:
    info = archive.open_run()
    honest = archive.sender(info)
    honest.write(b"secret\n")
    honest.end(1)
    prying = archive.sender(info, start_id="second")
    prying.write(b"x" * 10_000)
    prying.end()
    other = archive.sender(info, worker=1)
    other.write(b"secret\n")
    other.end(1)
    archive.sender(info, worker=1, start_id="second").end()

    assert archive.tail(info, start_id="third") == b"x" * 8192 + b"\n"
    assert archive.tail(info, worker=1, start_id="third") == b""


@pytest.mark.parametrize(
    "fields",
    [
        {"job": ".."},
        {"job": "/tmp"},
        {"run": "../../outside"},
        {"run": "20250101-000000-a\n"},
        {"worker": "../0"},
        {"worker": 2},
        {"worker": -1},
        {"pod": "two\nlines"},
        {"node": "n" * 254},
        {"start_id": "\ud800"},
    ],
    ids=ascii,
)
def test_a_bad_name_writes_nothing_even_with_a_token_for_it(archive: Archive, fields: dict[str, Any]) -> None:
    peer = archive.peer()
    request = peer.request(archive.open_run(), **fields)
    before = archive.everything()

    scope = run_scope(request["job"], request["run"])
    peer.hello(scope, token_for(KEY, scope), request=request)
    assert peer.receive()[0] in (FrameKind.ERROR, FrameKind.REFUSED)
    after = archive.everything()
    # A run that is loaded gets its summary, and a journal that says only that it is there.
    journal = b"".join(after.pop(path) for path in list(after) if path.name == "journal.jsonl")
    assert [json.loads(line)["kind"] for line in journal.splitlines()] in ([], ["submitted", "counts"])
    assert {path: after[path] for path in after if path.name != "summary.txt"} == before


def test_a_pods_names_never_become_paths(archive: Archive) -> None:
    info = archive.open_run()
    before = archive.everything()
    sender = archive.sender(info, pod="../../../a", pod_uid="../../../b", node="../c", start_id="../../../d")
    sender.write(b"text\n")
    sender.end()

    folder = archive.paths(info).folder
    assert {os.path.relpath(path, folder) for path in archive.everything().keys() - before.keys()} == {
        "index/worker-0",
        "index/worker-0/0.idx",
        "journal.jsonl",
        "logs/worker-0.log.0",
        "summary.txt",
    }


@pytest.mark.parametrize(
    ("sent", "refusal"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "the peer may not be jobscribe"),
        (HEADER.pack(FrameKind.HELLO, 2**32 - 1), "over the limit of 65536"),
        (HEADER.pack(FrameKind.HELLO, 60_000) + b"[" * 60_000, "must hold a JSON object"),
        (HEADER.pack(FrameKind.HELLO, 14) + b'{"version": 2}', "speaks version 1"),
    ],
    ids=["HTTP", "huge", "deep", "newer"],
)
def test_a_stranger_is_told_why(archive: Archive, sent: bytes, refusal: str) -> None:
    peer = archive.peer()
    peer.socket.sendall(sent)

    assert refusal in peer.error()


def test_a_frame_over_the_limit_is_refused_on_its_header(archive: Archive) -> None:
    sender = archive.sender(archive.open_run())
    sender.socket.sendall(HEADER.pack(FrameKind.DATA, data.MAX_DATA_FRAME + 1))

    assert f"over the limit of {data.MAX_DATA_FRAME}" in sender.error()


@pytest.mark.parametrize("offset", [0, 7], ids=["repeated", "skipped"])
def test_bytes_out_of_sequence_are_refused(archive: Archive, offset: int) -> None:
    info = archive.open_run()
    sender = archive.sender(info)
    sender.write(b"first\n")
    sender.send_frame(
        FrameKind.DATA, b"".join(data.encode([(Block(Stream.STDOUT, offset, 1, 0), b"x")], urgent=False))
    )

    assert f"stdout stands at byte 6, not at {offset}" in sender.error()
    assert archive.paths(info).log(0, 0).read_bytes() == b"first\n"


def test_a_sealed_attempt_takes_nothing_more(archive: Archive) -> None:
    info = archive.open_run()
    archive.sender(info).end(1)

    assert archive.peer().ask(info) == (
        FrameKind.REFUSED,
        {"message": "This start's attempt is already sealed.", "tail": ""},
    )


def test_a_sidecar_that_comes_back_takes_over_from_its_old_connection(archive: Archive) -> None:
    info = archive.open_run()
    archive.sender(info).write(b"first\n")
    wait_for(archive.paths(info).log(0, 0).read_bytes, "the bytes", timeout=PATIENCE)

    kind, welcome = archive.peer().ask(info)
    assert (kind, welcome["attempt"], welcome["stdout"]) == (FrameKind.WELCOME, 0, 6)


@pytest.mark.parametrize(
    ("limit", "refusal"),
    [("MAX_SENDERS", "already has 2 workers"), ("MAX_SENDERS_FOR_A_WORKER", "already has 2 connections")],
)
def test_senders_past_a_limit(
    archive: Archive, monkeypatch: pytest.MonkeyPatch, limit: str, refusal: str
) -> None:
    monkeypatch.setattr(server, limit, 2)
    info = archive.open_run()
    for start in "ab":
        archive.sender(info, start_id=start)

    kind, answer = archive.peer().ask(info, start_id="c")
    assert kind is FrameKind.ERROR and refusal in answer["message"]


def test_the_last_frame_of_steady_output_is_acknowledged_too(
    archive: Archive, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("jobscribe.archive.ingest.rate_limits.RateLimits.commit_seconds", 0)
    sender = archive.sender(archive.open_run())
    sender.write(b"first\n", urgent=False)
    sender.await_ack()

    sender.write(b"last\n", urgent=False)

    assert sender.await_ack()["stdout"] == len(b"first\nlast\n")


def test_connections_past_the_limit(archive: Archive, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(server, "_MAX_CONNECTIONS", 1)
    archive.sender(archive.open_run())

    assert archive.peer().greeting == (FrameKind.ERROR, {"message": "it already has 1 connections"})


def test_a_worker_that_is_interrupted_for_ever_ends_its_job(
    archive: Archive, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("jobscribe.ledger.supervisor.MAX_ATTEMPTS", 3)
    info = archive.open_run()
    for start in "abc":
        archive.sender(info, start_id=start)

    kind, answer = archive.peer().ask(info, start_id="d")
    assert kind is FrameKind.REFUSED and "Failed (TooManyAttempts)" in answer["message"]
    assert len(store.read_attempts(archive.paths(info))) == 3


def test_a_job_that_stops_in_the_middle_of_its_frames_leaves_room_for_another(
    archive: Archive, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("jobscribe.archive.ingest.sidecar_session._FRAME_SECONDS", 3600)
    hog, other = archive.open_run("hog", workers=50), archive.open_run("other")
    for worker in range(50):
        archive.sender(hog, worker=worker).socket.sendall(HEADER.pack(FrameKind.DATA, 1 << 20))

    sender = archive.sender(other)
    sender.write(numbers(20_000))
    sender.end()
    assert archive.paths(other).log(0, 0).read_bytes() == numbers(20_000)


def test_a_job_that_waits_on_rotations_leaves_threads_for_another(
    archive: Archive, monkeypatch: pytest.MonkeyPatch
) -> None:
    stuck, rotating, rotate = threading.Event(), [], LogWriter._rotate

    def rotate_slowly(writer: LogWriter) -> None:
        rotating.append(writer)
        stuck.wait()
        rotate(writer)

    monkeypatch.setattr(LogWriter, "_rotate", rotate_slowly)
    hog, other = archive.open_run("hog", workers=8, max_file_size=1024), archive.open_run("other")
    try:
        for worker in range(8):
            archive.sender(hog, worker=worker).write(numbers(400))
        wait_for(lambda: len(rotating) >= 4, "the rotations", timeout=PATIENCE)

        sender = archive.sender(other)
        sender.write(b"through\n")
        sender.end()
        assert archive.paths(other).log(0, 0).read_bytes() == b"through\n"
    finally:
        stuck.set()


def test_a_run_in_a_newer_format_is_refused_by_name_and_not_changed(archive: Archive) -> None:
    info = archive.open_run()
    store.write_info(archive.paths(info), info.model_copy(update={"format": 3}))
    before = archive.everything()

    kind, answer = archive.peer().ask(info)
    assert kind is FrameKind.ERROR and "is in format 3" in answer["message"]
    assert archive.everything() == before
