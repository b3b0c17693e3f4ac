"""Sends and receives frames over TCP. A frame is a kind (1 byte), a length (4 bytes) and a body.

The socket is read straight into each frame's buffer, since asyncio's streams would copy every byte twice
more.
"""

import asyncio
import contextlib
import json
import socket
import struct
from enum import IntEnum
from typing import Any, Self

from jobscribe.wire.transport import Transport

HEADER = struct.Struct("!BI")
MAX_MESSAGE = 1 << 16
# Fits the largest job that the API server stores, and the state of all its workers.
MAX_CONTROL_MESSAGE = 8 << 20
CONNECT_SECONDS = 5
_ERROR_DRAIN_SECONDS = 1
_COPY_LIMIT = 1 << 16
_TLS_RECORD = 1 << 14


class FrameKind(IntEnum):
    CHALLENGE = 1
    HELLO = 2
    WELCOME = 3
    ERROR = 4
    # Between a sidecar and the archive.
    WAIT = 5
    REFUSED = 6
    DATA = 7
    ACK = 8
    TERMINATING = 9
    END = 10
    SEALED = 11
    # Between the operator and the archive.
    REQUEST = 12
    RESPONSE = 13
    NOTIFICATION = 14
    # From a sidecar. The archive's WELCOME must list "samples" in `features`, which older sidecars check.
    SAMPLES = 15
    # From a sidecar, if the WELCOME has a `debugger`.
    DEBUGGER = 16
    # For own files, in the order that wire/files.py gives. `features` must list "files" likewise.
    FILE_RESUME = 17
    FILE_DATA = 18
    FILE_COMMIT = 19
    FILE_ACK = 20
    # In both directions: see wire/stacks.py.
    STACKS = 21
    # In the handshake: see wire/handshake.py.
    START_TLS = 22
    PROOF = 23


class WireError(Exception):
    """The peer violated the protocol, or sent an ERROR frame."""


Message = dict[str, Any]
_KINDS = {kind.value: kind for kind in FrameKind}


def parse_header(header: bytes | bytearray, limit: int) -> tuple[FrameKind, int]:
    number, length = HEADER.unpack(header)
    if number not in _KINDS:
        raise WireError(f"{number} is not a known frame kind; the peer may not be jobscribe")
    if length > limit:
        raise WireError(f"a frame of {length} bytes is over the limit of {limit}")
    return _KINDS[number], length


def parse_message(kind: FrameKind, body: bytes | bytearray) -> Message:
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise WireError(f"a {kind.name} frame must hold a JSON object")
    if kind is FrameKind.ERROR:
        raise WireError(str(message.get("message")))
    return message


def reject_connection(connection: socket.socket, message: str) -> None:
    """Sends an ERROR frame on a newly accepted connection and closes it, without blocking."""
    body = json.dumps({"message": message}).encode()
    with connection, contextlib.suppress(OSError):
        connection.send(HEADER.pack(FrameKind.ERROR, len(body)) + body, socket.MSG_DONTWAIT)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.transport = Transport(connection)
        self._sending = asyncio.Lock()

    @classmethod
    async def connect(cls, host: str, port: int) -> Self:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                family, kind, _, _, address = (await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM))[0]
                connection = socket.socket(family, kind)
                channel = cls(connection)
                try:
                    await loop.sock_connect(connection, address)
                except BaseException:
                    channel.close()
                    raise
        except TimeoutError:
            raise TimeoutError(f"no answer from {host}:{port}") from None
        return channel

    def close(self) -> None:
        """Closes the socket. No task may still be waiting on the channel: `hang_up` wakes such tasks."""
        self.transport.close()

    def hang_up(self) -> None:
        """Shuts the socket down, so that tasks waiting on the channel fail as if the peer had closed it."""
        self.transport.shut_down(socket.SHUT_RDWR)

    def stop_receiving(self) -> None:
        self.transport.shut_down(socket.SHUT_RD)

    async def send_error(self, message: str) -> None:
        """Sends a final ERROR frame, then drains input: closing with unread bytes could discard the frame."""
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_ERROR_DRAIN_SECONDS):
                await self.send(FrameKind.ERROR, message=message)
                self.transport.shut_down(socket.SHUT_WR)
                unread = memoryview(bytearray(_TLS_RECORD))
                while await self.transport.receive_into(unread):
                    await asyncio.sleep(0)

    async def send(self, kind: FrameKind, /, **message: Any) -> None:
        await self.send_frame(kind, [json.dumps(message).encode()])

    async def send_frame(self, kind: FrameKind, parts: list[bytes | memoryview]) -> None:
        length = sum(map(len, parts))
        small: list[bytes | memoryview] = [HEADER.pack(kind, length)]
        async with self._sending:
            if length < _COPY_LIMIT:
                await self._send_joined(small + parts)
                return
            with self.transport.full_packets():
                for part in parts:
                    if len(part) < _COPY_LIMIT:
                        small.append(part)
                        continue
                    await self._send_joined(small)
                    await self.transport.send_all(part)
                await self._send_joined(small)

    async def send_bytes(self, part: bytes) -> None:
        """Sends part of a frame. Nothing else may be sent until the rest of that frame has been."""
        await self.transport.send_all(part)

    async def receive_header(self, limit: int, deadline: float | None = None) -> tuple[FrameKind, int]:
        return parse_header(await self.receive_exactly(HEADER.size, deadline), limit)

    async def receive(self, *expected: FrameKind, limit: int = MAX_MESSAGE) -> tuple[FrameKind, Message]:
        kind, length = await self.receive_header(limit)
        message = parse_message(kind, await self.receive_exactly(length))
        if kind not in expected:
            raise WireError(f"a {kind.name} frame was not expected")
        return kind, message

    async def receive_exactly(self, length: int, deadline: float | None = None) -> bytearray:
        """Raises TimeoutError if the bytes have not come by `deadline`, a time on the event loop's clock."""
        buffer = bytearray(length)
        rest = memoryview(buffer)
        while rest:
            count = await self.transport.receive_into(rest, deadline)
            if not count:
                raise ConnectionResetError("the connection was closed")
            rest = rest[count:]
        return buffer

    async def _send_joined(self, parts: list[bytes | memoryview]) -> None:
        if parts:
            await self.transport.send_all(b"".join(parts))
            parts.clear()
