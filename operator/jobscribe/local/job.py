"""Does the operator's part for a local run: starts the pods, steers the ledger, and ends the run."""

import asyncio
import os
import socket
import time
from pathlib import Path
from typing import Any

from jobscribe.api import verdict
from jobscribe.api.job import Job
from jobscribe.api.program import pod_sets
from jobscribe.api.steering import RunView, Steering
from jobscribe.archive.server import Server
from jobscribe.archive.volume import Volume
from jobscribe.errors import UserError
from jobscribe.local.mpi import as_one_pod
from jobscribe.local.pod import LOOPBACK, LocalPod
from jobscribe.record.layout import RunPaths
from jobscribe.record.model import Result, RunInfo, Verdict, now
from jobscribe.sidecar.watch import first_of
from jobscribe.wire.handshake import run_scope, token_for

# Deadlines are checked this often when nothing else happens.
_TICK_SECONDS = 0.25


class LocalJob:
    def __init__(self, job: Job, paths: RunPaths, scratch: Path) -> None:
        self._job, self._paths, self._scratch = job, paths, scratch
        self._volume = Volume(paths.volume)
        self._key = os.urandom(32).hex()
        self._changed = asyncio.Event()
        self._volume.listeners.add(lambda _: self._changed.set())
        self._pods: list[LocalPod] = []
        self._stops = 0
        self._began = time.monotonic()

    def stop(self) -> None:
        self._stops += 1
        self._changed.set()
        if self._stops > 1:
            for pod in self._pods:
                pod.stop(at_once=True)

    async def run(self) -> RunInfo:
        listener = socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN)
        port = listener.getsockname()[1]
        async with Server(self._volume, self._key).serving(listener):
            view = await self._steer()
            while not view.info.verdict:
                view = await self._run_round(port)
            # No process is left that could send what is missing, so there is nothing to wait for.
            return (await self._steer(no_pods=True, close_now=True)).info

    async def _run_round(self, port: int) -> RunView:
        token = token_for(self._key, run_scope(self._paths.job, self._paths.run))
        wanted = pod_sets(self._job, self._paths.run)
        self._pods = [
            LocalPod(pods, ordinal, scratch=self._scratch, port=port, token=token)
            for pods in (as_one_pod(wanted) if self._job.spec.mpi else wanted)
            for ordinal in range(pods.replicas)
        ]
        async with asyncio.TaskGroup() as tasks:
            for pod in self._pods:
                tasks.create_task(pod.run())
            while not (view := await self._steer()).info.verdict and not view.round_broken:
                await first_of(self._changed, seconds=_TICK_SECONDS)
            if not view.info.verdict:
                await self._steer(stop_round=view.info.round.number)
            for pod in self._pods:
                pod.stop()
        return await self._steer(gone_pods=[pod.identity.uid for pod in self._pods], no_pods=True)

    async def _steer(self, **fields: Any) -> RunView:
        self._changed.clear()
        steering = Steering(job=self._paths.job, run=self._paths.run, verdict=self._own_verdict(), **fields)
        view = await self._volume.steer(steering)
        if not view:
            raise UserError(f"{self._paths.folder} was removed while the job ran.")
        return view

    def _own_verdict(self) -> Verdict | None:
        if self._stops:
            return Verdict(
                result=Result.DELETED, reason="Stopped", message="The run was stopped by hand.", time=now()
            )
        deadline = self._job.spec.active_deadline_seconds
        if deadline and time.monotonic() - self._began >= deadline:
            return verdict.deadline_exceeded(deadline, now())
        return None
