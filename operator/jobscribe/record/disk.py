"""File writes that survive a power cut. A function that takes a path syncs what it writes."""

import errno
import fcntl
import os
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

FILE_MODE = 0o644
# Work that pauses at each sync, so that many files' syncs can be made together. It yields the descriptor to
# sync. Whoever runs it makes that sync, and throws any error back in.
Steps = Generator[int, None, None]


@contextmanager
def opened(path: Path, flags: int, mode: int = FILE_MODE) -> Iterator[int]:
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def require_writable(folder: Path | str) -> None:
    if not os.access(folder, os.W_OK | os.X_OK):
        code = errno.EROFS if os.statvfs(folder).f_flag & os.ST_RDONLY else errno.EACCES
        raise OSError(code, os.strerror(code), folder)


def lock_within(fd: int, kind: int, seconds: float) -> bool:
    """Takes a flock, or returns False. It tries for a while, since a reader takes the lock to test it."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(fd, kind | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)


def sync_data(fd: int) -> None:
    # macOS, where `save` also runs, has no fdatasync.
    getattr(os, "fdatasync", os.fsync)(fd)


def run_steps(steps: Steps) -> None:
    with closing(steps):
        for fd in steps:
            try:
                sync_data(fd)
            except OSError as error:
                steps.throw(error)


def sync_folder(folder: Path) -> None:
    with opened(folder, os.O_RDONLY | os.O_DIRECTORY) as fd:
        os.fsync(fd)


def make_folder(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    sync_folder(folder.parent)


def write_at(fd: int, data: bytes | memoryview, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written


def truncate_to(fd: int, size: int) -> None:
    """Removes any bytes beyond `size`. Unlike ftruncate, this never extends the file."""
    if os.fstat(fd).st_size > size:
        os.ftruncate(fd, size)


def write_tail(path: Path, data: bytes, offset: int) -> None:
    """Replaces everything from `offset` to the end of the file with `data`, and syncs the file."""
    with opened(path, os.O_WRONLY | os.O_CREAT) as fd:
        truncate_to(fd, offset)
        write_at(fd, data, offset)
        sync_data(fd)


def replace_file(path: Path, data: bytes) -> None:
    """Replaces a file atomically: readers see the old contents or the new, never a mixture."""
    temporary = path.with_name(f".{path.name}.new")
    write_tail(temporary, data, 0)
    os.replace(temporary, path)
    sync_folder(path.parent)
