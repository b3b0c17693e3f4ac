"""Who may say what. A token never crosses the network: the client signs the archive's challenge with it."""

import asyncio
import hmac
import os
from dataclasses import dataclass
from typing import Any

from jobscribe.wire.channel import Channel, Kind, Message, WireError

# A job's sidecars outlive upgrades of the archive, so every later archive must go on speaking this one.
VERSION = 1
OPERATOR = "operator"
_HANDSHAKE_SECONDS = 10


@dataclass(frozen=True)
class Request:
    """A sidecar's hello: one start of one worker's tap."""

    job: str
    run: str
    worker: int
    pod: str
    pod_uid: str
    node: str
    start_id: str
    # False when the tap has gone, or already has its permit: only an existing attempt will do.
    may_start: bool
    # The node's clock as the hello was sent. An older sidecar gives none.
    time_ns: int | None = None


def run_scope(job: str, run: str) -> str:
    return f"run/{job}/{run}"


def token_for(key: str, scope: str) -> str:
    return hmac.digest(key.encode(), scope.encode(errors="replace"), "sha256").hex()


async def introduce(channel: Channel, scope: str, token: str, **details: Any) -> None:
    async with asyncio.timeout(_HANDSHAKE_SECONDS):
        _, challenge = await channel.receive(Kind.CHALLENGE)
    proof = token_for(token, str(challenge.get("nonce")))
    await channel.send(Kind.HELLO, version=VERSION, scope=scope, proof=proof, **details)


async def admit(channel: Channel, key: str) -> Message:
    """The client's hello, once it has proved that it holds the token for the `scope` in it."""
    nonce = os.urandom(16).hex()
    async with asyncio.timeout(_HANDSHAKE_SECONDS):
        await channel.send(Kind.CHALLENGE, version=VERSION, nonce=nonce)
        _, hello = await channel.receive(Kind.HELLO)
    if hello.get("version") != VERSION:
        raise WireError(f"this archive speaks version {VERSION} of the protocol only; upgrade jobscribe")
    expected = token_for(token_for(key, str(hello.get("scope"))), nonce)
    if not hmac.compare_digest(expected.encode(), str(hello.get("proof")).encode(errors="replace")):
        raise WireError("the token was not made with this archive's key")
    return hello
