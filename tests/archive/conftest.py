import asyncio
import contextlib
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest

from jobscribe.archive.ingest import server
from jobscribe.archive.ingest.certificate import MountedCertificate
from jobscribe.archive.volume import ArchiveVolume
from tests.archive.in_thread import Archive
from tests.stack import KEY, LOOPBACK


@pytest.fixture
def archive(tmp_path: Path, caplog: pytest.LogCaptureFixture) -> Iterator[Archive]:
    volume, listener, done = tmp_path / "volume", socket.create_server((LOOPBACK, 0)), threading.Event()
    volume.mkdir()

    async def serve() -> None:
        identity = MountedCertificate(None).current
        async with server.IngestServer(ArchiveVolume(volume), KEY, identity=identity).serving(listener):
            await asyncio.to_thread(done.wait)

    with contextlib.ExitStack() as cleanup:
        thread = threading.Thread(target=asyncio.run, args=[serve()])
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(done.set)
        yield Archive(volume, listener.getsockname()[1], cleanup)
    assert [record for record in caplog.get_records("call") if record.exc_info] == []
