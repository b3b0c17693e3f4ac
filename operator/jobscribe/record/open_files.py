"""Reads ranges of many files while keeping only a few of them open."""

from jobscribe.record.storage import Storage, StoredFile

_MAX_OPEN_FILES = 64


class OpenFiles:
    """A cache of the most recently read files, shared by all of a run's workers."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._open: dict[str, StoredFile] = {}
        # Grows at each `close`. Data that was read in an earlier generation may be out of date.
        self.generation = 0

    def read(self, path: str, offset: int, length: int) -> bytes:
        """A missing file reads as an empty one."""
        file = self._open.pop(path, None)
        if file is None:
            if len(self._open) >= _MAX_OPEN_FILES:
                self._open.pop(next(iter(self._open))).close()
            try:
                file = self._storage.open(path)
            except FileNotFoundError:
                return b""
        self._open[path] = file
        return file.read(offset, length)

    def close(self) -> None:
        self.generation += 1
        while self._open:
            self._open.popitem()[1].close()
