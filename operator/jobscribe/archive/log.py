"""One worker's log while sidecars are writing to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial

from jobscribe.archive.threads import syncing
from jobscribe.record.layout import RunPaths
from jobscribe.record.model import Plan
from jobscribe.record.writer import LogWriter


class SharedLog:
    """A replacement pod and its predecessor may write at once, and must then share one writer."""

    def __init__(self, paths: RunPaths, worker: int, plan: Plan) -> None:
        self._open = partial(
            LogWriter, paths, worker, max_file_size=plan.max_file_size, max_files=plan.max_files
        )
        self._writer: LogWriter | None = None
        self._users = 0
        self._changing = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[LogWriter]:
        """Must not be cancelled while it opens or closes: the thread would go on without an owner."""
        async with self._changing:
            if self._writer and self._writer.failed:
                await syncing(self._writer.close)
                self._writer = None
            writer = self._writer = self._writer or await syncing(self._open)
            self._users += 1
        try:
            yield writer
        finally:
            async with self._changing:
                self._users -= 1
                if not self._users and self._writer:
                    last, self._writer = self._writer, None
                    with contextlib.suppress(OSError):
                        await syncing(last.close)
