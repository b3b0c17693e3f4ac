"""Joins this terminal to a container's, as `kubectl attach -it` does."""

import json
import os
import select
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlencode

import websocket

from jobscribe.kube.forward import open_channels
from jobscribe.kube.lone_pod import LonePod

_STDIN, _STDOUT, _STDERR, _RESIZE, _CLOSE = 0, 1, 2, 4, 255
# Only the newer can say that input has ended. Kubernetes 1.29 lacks it.
_CAN_CLOSE, _OLDER = "v5.channel.k8s.io", "v4.channel.k8s.io"
_LOOK_SECONDS, _PING_SECONDS = 0.25, 20


def attach(pod: LonePod, *, terminal: bool, first_input: bytes) -> None:
    """Returns when the container has ended, or the connection has."""
    streams = ["stdin", "stdout", "tty" if terminal else "stderr"]
    query = urlencode({"container": pod.container} | dict.fromkeys(streams, "true"))
    channels = open_channels(pod.access, f"{pod.path}/attach?{query}", [_CAN_CLOSE, _OLDER])
    channels.settimeout(None)
    with ExitStack() as stack:
        stack.callback(channels.shutdown)
        if terminal:
            stack.enter_context(_raw_input())
        threading.Thread(target=_send_input, args=[channels, terminal, first_input], daemon=True).start()
        for channel, data in _received(channels):
            if channel in (_STDOUT, _STDERR):
                stream = sys.stdout.buffer if channel == _STDOUT else sys.stderr.buffer
                stream.write(data)
                stream.flush()


@contextmanager
def _raw_input() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _received(channels: websocket.WebSocket) -> Iterator[tuple[int, bytes]]:
    with suppress(websocket.WebSocketException, OSError):
        while (frame := channels.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
            if frame[1]:
                yield frame[1][0], frame[1][1:]


def _send_input(channels: websocket.WebSocket, terminal: bool, first: bytes) -> None:
    def send(channel: int, data: bytes) -> None:
        channels.send_binary(bytes([channel]) + data)

    size, pinged, data = os.terminal_size((0, 0)), time.monotonic(), first
    with suppress(websocket.WebSocketException, OSError):
        while True:
            if terminal and size != (size := os.get_terminal_size(0)):
                send(_RESIZE, json.dumps({"Width": size.columns, "Height": size.lines}).encode())
            if data:
                send(_STDIN, data)
            if time.monotonic() - pinged > _PING_SECONDS:
                pinged = time.monotonic()
                channels.ping()
            data = b""
            if select.select([0], [], [], _LOOK_SECONDS)[0] and not (data := os.read(0, 1 << 14)):
                break
        if channels.subprotocol == _CAN_CLOSE:
            send(_CLOSE, bytes([_STDIN]))
        else:
            send(_STDIN, b"\nexit\n")
