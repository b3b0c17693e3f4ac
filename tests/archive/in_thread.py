"""An archive whose server runs in a thread, so that a test can lower its limits."""

import base64
import contextlib
from pathlib import Path
from typing import Any

from jobscribe.record import store
from jobscribe.record.layout import RunPaths
from jobscribe.record.model import RunInfo
from jobscribe.wire.channel import FrameKind
from tests.archive.peer import Peer
from tests.stack import new_info


class Archive:
    def __init__(self, volume: Path, port: int, cleanup: contextlib.ExitStack) -> None:
        self.volume, self._port, self._cleanup = volume, port, cleanup

    def open_run(self, job: str = "job", **plan: Any) -> RunInfo:
        info = new_info(job, **{"workers": 2, **plan})
        store.create_run(self.paths(info), info, {})
        return info

    def paths(self, info: RunInfo) -> RunPaths:
        return RunPaths(self.volume, info.job, info.run)

    def peer(self) -> Peer:
        return self._cleanup.enter_context(Peer(self._port))

    def sender(self, info: RunInfo, **request: Any) -> Peer:
        peer = self.peer()
        assert peer.ask(info, **request)[0] is FrameKind.WELCOME
        return peer

    def tail(self, info: RunInfo, **request: Any) -> bytes:
        kind, answer = self.peer().ask(info, **request)
        assert kind is FrameKind.REFUSED
        return base64.b64decode(answer["tail"]).partition(b"\n")[2]

    def everything(self) -> dict[Path, bytes | bool]:
        return {path: path.is_file() and path.read_bytes() for path in self.volume.parent.rglob("*")}
