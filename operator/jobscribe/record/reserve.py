"""The last of a volume is for stdout and stderr."""

import errno
import os
from pathlib import Path

_SHARE, _MOST_BYTES, _MOST_INODES = 0.1, 1 << 30, 10_000


def require_room(path: Path, size: int) -> None:
    """For anything else that grows with a run."""
    space = os.statvfs(path)
    reserve = min(space.f_blocks * space.f_frsize * _SHARE, _MOST_BYTES)
    few_inodes = space.f_favail < min(space.f_files * _SHARE, _MOST_INODES)
    if space.f_blocks and (space.f_bavail * space.f_frsize - size < reserve or few_inodes):
        raise OSError(errno.ENOSPC, "the volume is nearly full, and the rest is kept for stdout and stderr")
