"""Accepts connections, checks their tokens, and hands each to its kind of session."""

import asyncio
import contextlib
import logging
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from jobscribe.archive import metrics
from jobscribe.archive.ingest.operator_session import Configure, OperatorSession
from jobscribe.archive.ingest.rate_limits import RateLimits
from jobscribe.archive.ingest.sidecar_session import SidecarSession
from jobscribe.archive.ingest.tokens import RunTokens
from jobscribe.archive.volume import ArchiveVolume
from jobscribe.common.errors import UserError
from jobscribe.record.indexing import OutOfSequence
from jobscribe.record.layout import RunPaths
from jobscribe.wire.channel import Channel, FrameKind, Message, WireError, reject_connection
from jobscribe.wire.handshake import BY_ARRIVAL, OPERATOR, Authenticator, Request, run_scope
from jobscribe.wire.tls import ServerIdentity

MAX_SENDERS = 10_240
# The extra connections let handshakes and the operator in when the senders are at their limit.
_MAX_CONNECTIONS = MAX_SENDERS + 1024
# A worker has one connection, and for a while another for each pod that it has replaced.
MAX_SENDERS_FOR_A_WORKER = 4
_MAX_NAME = 253
_REQUEST = TypeAdapter(Request)

log = logging.getLogger(__name__)


class IngestServer:
    def __init__(
        self,
        volume: ArchiveVolume,
        key: str,
        configure: Configure | None = None,
        identity: Callable[[], ServerIdentity] | None = None,
    ) -> None:
        """Without an `identity` it offers no TLS, which suits only a local run."""
        self._volume, self._configure = volume, configure
        self._tokens = RunTokens(volume.path, key)
        self._authenticator = Authenticator(key, self._tokens.earlier, identity)
        self._limits = RateLimits()
        self._sessions: dict[tuple[RunPaths, int, str, str], SidecarSession] = {}
        self._senders: Counter[tuple[RunPaths, int]] = Counter()
        self._connections: dict[Channel, asyncio.Task[None]] = {}
        # Why the volume cannot be used yet: a reason and a message.
        self.not_ready: tuple[str, str] | None = None

    @property
    def senders(self) -> list[SidecarSession]:
        return list(self._sessions.values())

    @contextlib.asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        listener.setblocking(False)
        accepting = asyncio.create_task(self._accept(listener))
        try:
            yield
        finally:
            accepting.cancel()
            await asyncio.wait([accepting])
            listener.close()
            # Not cancelled: each session syncs what it has received before it ends.
            for channel in self._connections:
                channel.hang_up()
            await asyncio.gather(*self._connections.values())

    async def _accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
                if len(self._connections) >= _MAX_CONNECTIONS:
                    metrics.REFUSED.inc()
                    reject_connection(connection, f"it already has {_MAX_CONNECTIONS} connections")
                    continue
                channel = Channel(connection)
            except OSError as error:
                log.warning("Cannot accept a connection: %s", error)
                await asyncio.sleep(0.1)
                continue
            self._connections[channel] = asyncio.create_task(self._handle(channel))

    async def _handle(self, channel: Channel) -> None:
        metrics.CONNECTIONS.inc()
        try:
            await self._dispatch(channel)
        except* (ConnectionError, TimeoutError) as errors:
            log.debug("A connection ended: %r", errors.exceptions[0])
        except* (WireError, OutOfSequence, ValidationError, UserError) as errors:
            metrics.REFUSED.inc()
            log.warning("Refused a connection: %.300r", str(errors.exceptions[0]))
            await channel.send_error(str(errors.exceptions[0])[:1000])
        except* OSError as errors:
            log.error("A connection failed: %s", errors.exceptions[0])
            await channel.send_error(f"it cannot write to its volume: {errors.exceptions[0]}")
        except* Exception:
            log.exception("A connection failed")
        finally:
            metrics.CONNECTIONS.dec()
            del self._connections[channel]
            channel.close()

    async def _dispatch(self, channel: Channel) -> None:
        hello = await self._authenticator.authenticate(channel)
        if self.not_ready:
            await channel.send(FrameKind.WAIT, reason=self.not_ready[0], message=self.not_ready[1])
        elif hello.get("scope") == OPERATOR:
            if self._authenticator.offers_tls and not channel.transport.encrypted:
                raise WireError("the operator must use TLS; upgrade jobscribe")
            await OperatorSession(channel, self._volume, self._configure, self._tokens).serve()
        else:
            await self._serve_sidecar(channel, hello)

    async def _serve_sidecar(self, channel: Channel, hello: Message) -> None:
        request = _REQUEST.validate_python(hello.get("request"))
        if hello.get("scope") != run_scope(request.job, request.run):
            raise WireError("the token is for another run")
        if not all(
            map(_is_name, (request.pod, request.pod_uid, request.node, request.start_id, request.container))
        ):
            raise WireError(f"a name must be printable, and have at most {_MAX_NAME} characters")
        if self._limits.senders >= MAX_SENDERS:
            raise WireError(f"it already has {MAX_SENDERS} workers; give this job a claim of its own")
        # Frees the parsed HELLO, which 10,000 connections would each keep until they end.
        hello.clear()
        paths = self._volume.paths_of(request.job, request.run)
        async with self._volume.using(paths) as run:
            if not run:
                await channel.send(FrameKind.WAIT, message="the operator to open the run on the volume")
                return
            if run.ledger.info.transport == "tls" and not channel.transport.encrypted:
                raise WireError("this run uses TLS, and accepts no plain connection")
            request = replace(request, worker=run.policy.worker_for(request))
            worker = (paths, request.worker)
            # Pods that got no number are not one worker, and each is about to be refused.
            if request.worker != BY_ARRIVAL and self._senders[worker] >= MAX_SENDERS_FOR_A_WORKER:
                raise WireError(f"this worker already has {MAX_SENDERS_FOR_A_WORKER} connections")
            key = (*worker, request.pod_uid, request.start_id)
            session = SidecarSession(channel, run, request, self._limits)
            earlier = self._sessions.get(key)
            self._sessions[key] = session
            self._limits.senders += 1
            self._senders[worker] += 1
            try:
                await session.serve(after=earlier)
            finally:
                self._limits.senders -= 1
                self._senders[worker] -= 1
                if not self._senders[worker]:
                    del self._senders[worker]
                if self._sessions.get(key) is session:
                    del self._sessions[key]


def _is_name(text: str) -> bool:
    return len(text) <= _MAX_NAME and text.isprintable()
