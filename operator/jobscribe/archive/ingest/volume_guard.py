"""Runs a connection's work on the volume, and keeps the error that ends the connection."""

from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

from jobscribe.archive.free_space import NoSpaceError
from jobscribe.archive.run import OpenRun
from jobscribe.archive.threads import syncing
from jobscribe.record.reserve import is_out_of_space
from jobscribe.record.writer import LogModifiedError

_T = TypeVar("_T")


class VolumeGuard:
    def __init__(self, run: OpenRun, worker: int) -> None:
        self._run, self._worker = run, worker
        self.error: OSError | None = None

    async def run(self, work: Awaitable[_T]) -> _T:
        try:
            return await work
        except NoSpaceError:
            raise
        except OSError as error:
            self.error = error
            if not isinstance(error, LogModifiedError):
                self._run.note_write(self._worker, error)
            if is_out_of_space(error) and not self._run.waits_for_space:
                # The free space cannot be trusted, as under a quota. The gaps and last lines need some too.
                self._run.skips_output = True
                await syncing(self._run.space.reserve_files.release, closing=False)
            raise

    def entering(self, context: AbstractAsyncContextManager[_T]) -> AbstractAsyncContextManager[_T]:
        """Guards only the entry, since the body also raises the connection's errors."""
        return _GuardedEntry(self, context)

    async def store_ledger(self) -> None:
        try:
            await self._run.store()
        except OSError as error:
            self.error = error
            raise


class _GuardedEntry(Generic[_T]):
    """Enters a context through the guard. An AsyncExitStack would take 2 KiB more for each connection."""

    def __init__(self, guard: VolumeGuard, context: AbstractAsyncContextManager[_T]) -> None:
        self._guard, self._context = guard, context

    async def __aenter__(self) -> _T:
        return await self._guard.run(self._context.__aenter__())

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._context.__aexit__(*error)
