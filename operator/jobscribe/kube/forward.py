"""A connection to a pod's port, through the API server.

The client library's own port-forward takes in bytes as fast as they come, read or not, so `logs | less`
would hold a whole log in memory. This one reads only when asked. It also opens no local port.
"""

import io
import ssl
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import websocket
from kubernetes.stream.ws_client import websocket_proxycare

from jobscribe.kube.access import Access
from jobscribe.kube.faults import Unreachable

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_DATA, _ERROR = 0, 1
_CONNECT_TIMEOUT = 15
_FRAME = 1 << 15


class Tunnel:
    """Enough of a socket for http.client."""

    def __init__(self, access: Access, pod: str, port: int, *, timeout: float) -> None:
        path = f"/api/v1/namespaces/{access.namespace}/pods/{pod}/portforward?ports={port}"
        self._socket = open_channels(access, path, ["v4.channel.k8s.io"])
        self._socket.settimeout(timeout)

    def sendall(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _FRAME):
                self._socket.send_binary(bytes([_DATA]) + data[start : start + _FRAME])
        except websocket.WebSocketException as error:
            raise ConnectionError(str(error)) from None

    def ping(self) -> None:
        with suppress(websocket.WebSocketException):
            self._socket.ping()

    def abort(self) -> None:
        """Wakes another thread that is reading."""
        with suppress(OSError, AttributeError):
            self._socket.abort()  # type: ignore[no-untyped-call]

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Incoming(self._socket), 1 << 16)

    def close(self) -> None:
        """Nothing, as for a socket with a file still open on it. `hang_up` ends the connection."""

    def hang_up(self) -> None:
        with suppress(websocket.WebSocketException, OSError):
            self._socket.settimeout(1)
            self._socket.send_close()
        self._socket.shutdown()  # type: ignore[no-untyped-call]


def open_channels(access: Access, path: str, protocols: list[str]) -> websocket.WebSocket:
    try:
        return _connect(access, f"ws{access.host.removeprefix('http')}{path}", protocols)
    except websocket.WebSocketBadStatusException as error:
        refusal = access.refusal(error.status_code, error.resp_body or b"")
        # The pod may be between two lives.
        raise (refusal if error.status_code in (401, 403) else Unreachable(refusal.cause)) from None
    except (websocket.WebSocketException, OSError) as error:
        raise access.unreachable(error) from None


def _connect(access: Access, url: str, protocols: list[str]) -> websocket.WebSocket:
    """The library's create_websocket would wait for ever on a server that does not answer."""
    settings = access.configuration
    tls = {
        "cert_reqs": ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE,
        "ca_certs": settings.ssl_ca_cert,
        "certfile": settings.cert_file,
        "keyfile": settings.key_file,
        "server_hostname": settings.tls_server_name,
    }
    options: dict[str, Any] = {"header": access.credentials(), "subprotocols": protocols}
    if settings.proxy:
        websocket_proxycare(options, settings, url, None)  # type: ignore[no-untyped-call]
    given = {name: value for name, value in tls.items() if value is not None}
    # A redirect would take the credentials elsewhere.
    return websocket.create_connection(url, _CONNECT_TIMEOUT, sslopt=given, redirect_limit=0, **options)


class _Incoming(io.RawIOBase):
    def __init__(self, source: websocket.WebSocket) -> None:
        self._source = source
        self._rest = memoryview(b"")
        # Each channel's first two bytes name its port.
        self._opened: set[int] = set()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        while not self._rest:
            try:
                opcode, frame = self._source.recv_data()
            except websocket.WebSocketTimeoutException:
                raise TimeoutError("no answer came") from None
            except websocket.WebSocketException:
                return 0
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                return 0
            if not frame:
                continue
            channel = frame[0]
            data = memoryview(frame)[1 if channel in self._opened else 3 :]
            self._opened.add(channel)
            if channel == _DATA:
                self._rest = data
            elif channel == _ERROR and data:
                raise ConnectionError(bytes(data).decode(errors="replace").strip())
        target = memoryview(buffer)
        count = min(len(target), len(self._rest))
        target[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
