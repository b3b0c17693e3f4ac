"""Reads a few evenly spaced lines of a samples file, at a cost that does not depend on its size."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from jobscribe.record.samples import Sample

# Wherever it begins, this holds a whole line, with room for fields that later versions add.
_WINDOW = 1024
_USUAL_LINE = 150


class Reading(NamedTuple):
    samples: list[Sample]
    thinned: bool = False


def read_some(path: Path, count: int) -> Reading:
    """About `count` samples at most, with the first and the last. Torn lines are passed over."""
    try:
        file = path.open("rb", buffering=0)
    except FileNotFoundError:
        return Reading([])
    with file:
        size = os.fstat(file.fileno()).st_size
        thinned = size > max(count * _USUAL_LINE, 2 * _WINDOW)
        lines = _spaced(file.fileno(), size, count) if thinned else file.read(size).split(b"\n")[:-1]
        samples = []
        for line in dict.fromkeys(lines):
            try:
                samples.append(Sample.model_validate_json(line))
            except ValidationError:
                continue
    return Reading(samples, thinned)


def _spaced(descriptor: int, size: int, count: int) -> Iterator[bytes]:
    yield os.pread(descriptor, _WINDOW, 0).partition(b"\n")[0]
    for place in range(1, count - 1):
        yield from os.pread(descriptor, _WINDOW, size * place // (count - 1)).split(b"\n", 2)[1:-1]
    yield from os.pread(descriptor, _WINDOW, size - _WINDOW).split(b"\n")[1:-1][-2:]
