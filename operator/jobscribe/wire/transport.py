"""Moves bytes over a non-blocking socket, in the clear or through TLS.

OpenSSL reads and writes the socket itself, and frees its buffers whenever they are empty. asyncio's TLS layer
would keep 256 KiB for each connection.
"""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Iterator

# TCP keepalive detects a vanished peer within about this time, without waking an idle process.
_SILENCE_SECONDS = 20
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Transport:
    """One task at a time may receive, and one may send."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._descriptor = connection, connection.fileno()
        self._loop = asyncio.get_running_loop()
        # The loop goes on watching the socket between reads, which saves two system calls for each.
        self._watched = False
        self._just_woken = False
        self._waiting: tuple[asyncio.Future[int], memoryview | None] | None = None
        self._torn = False
        connection.setblocking(False)
        if connection.family != socket.AF_UNIX:
            _set_tcp_options(connection)

    @property
    def encrypted(self) -> bool:
        return isinstance(self._socket, ssl.SSLSocket)

    async def start_tls(self, context: ssl.SSLContext) -> bytes:
        """Returns the peer's certificate, which is empty on the server's side."""
        self._stop_watching()
        server_side = context.protocol is ssl.PROTOCOL_TLS_SERVER
        try:
            self._socket = secure = context.wrap_socket(
                self._socket, server_side=server_side, do_handshake_on_connect=False
            )
            while True:
                try:
                    secure.do_handshake()
                    return secure.getpeercert(binary_form=True) or b""
                except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as blocked:
                    writing = isinstance(blocked, ssl.SSLWantWriteError)
                await self._until_ready(writing=writing)
        except OSError as error:
            raise ConnectionResetError(f"the TLS handshake failed: {error}") from None

    def close(self) -> None:
        self._stop_watching()
        self._socket.close()

    def shut_down(self, how: int) -> None:
        # SSLSocket's own method would make every later write a plain one.
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, how)

    async def receive_into(self, buffer: memoryview, deadline: float | None = None) -> int:
        """Returns how many bytes came, or 0 if the peer has closed. `deadline` is on the loop's clock."""
        if (count := self._try_to_receive(buffer)) is not None:
            return count
        if deadline is None:
            return await self._wait(buffer)
        # A timer costs more than a read, so only a read that has to wait gets one.
        async with asyncio.timeout_at(deadline):
            return await self._wait(buffer)

    async def until_readable(self) -> None:
        """Waits for input, or for the connection's end, and reads nothing."""
        if not self._has_decrypted_input():
            await self._wait(None)

    @property
    def has_input(self) -> bool:
        with contextlib.suppress(OSError):
            return self._has_decrypted_input() or bool(socket.socket.recv(self._socket, 1, socket.MSG_PEEK))
        return False

    def _has_decrypted_input(self) -> bool:
        return isinstance(self._socket, ssl.SSLSocket) and self._socket.pending() > 0

    async def _wait(self, buffer: memoryview | None) -> int:
        if not self._watched:
            self._loop.add_reader(self._descriptor, self._on_readable)
            self._watched = True
        self._waiting = self._loop.create_future(), buffer
        try:
            return await self._waiting[0]
        finally:
            self._waiting = None

    async def send_all(self, data: bytes | memoryview) -> None:
        if self._torn:
            raise ConnectionResetError("an earlier frame was only partly sent")
        rest = memoryview(data)
        # If this call is cancelled, OpenSSL keeps half a record, and would take the next data for its rest.
        self._torn = True
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
                continue
            except _WOULD_BLOCK:
                pass
            except ssl.SSLError as error:
                raise _broken(error) from None
            await self._until_ready(writing=True)
        self._torn = False

    @contextlib.contextmanager
    def full_packets(self) -> Iterator[None]:
        """For large frames. OpenSSL writes 16 KiB at a time, and each write would wake the peer."""
        self._cork(True)
        try:
            yield
        finally:
            self._cork(False)

    def _cork(self, on: bool) -> None:
        if self.encrypted:
            with contextlib.suppress(OSError):
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, on)

    def _try_to_receive(self, buffer: memoryview) -> int | None:
        try:
            return self._socket.recv_into(buffer)
        except _WOULD_BLOCK:
            return None
        except ssl.SSLError as error:
            raise _broken(error) from None

    def _on_readable(self) -> None:
        if not self._waiting or self._waiting[0].done():
            # The loop polls once more before a woken task gets to read, so keep watching through that poll.
            if not self._just_woken:
                self._stop_watching()
            self._just_woken = False
            return
        result, buffer = self._waiting
        try:
            if (count := 0 if buffer is None else self._try_to_receive(buffer)) is not None:
                result.set_result(count)
                self._just_woken = True
        except OSError as error:
            result.set_exception(error)

    def _stop_watching(self) -> None:
        if self._watched:
            self._loop.remove_reader(self._descriptor)
            self._watched = False

    async def _until_ready(self, *, writing: bool) -> None:
        loop, ready = self._loop, asyncio.Event()
        (loop.add_writer if writing else loop.add_reader)(self._descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            (loop.remove_writer if writing else loop.remove_reader)(self._descriptor)


def _broken(error: ssl.SSLError) -> ConnectionResetError:
    return ConnectionResetError(f"the TLS connection broke: {error}")


def _set_tcp_options(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _SILENCE_SECONDS // 2)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _SILENCE_SECONDS // 4)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENCE_SECONDS * 1000)
