"""Lists the runs on a volume, and those that were removed from it."""

from pathlib import Path

from pydantic import ValidationError

from jobscribe.errors import UserError
from jobscribe.record import store
from jobscribe.record.layout import check_volume_format, find_runs
from jobscribe.record.model import Record, RunInfo, Time

REMOVED_FILE = ".removed.jsonl"


class Removed(Record):
    """A line of the volume's record of removals."""

    job: str
    run: str
    created: Time
    # "Succeeded", "Failed", "Deleted", or empty for a run that was never closed.
    result: str
    bytes: int
    removed: Time
    reason: str


class Unreadable(Record):
    job: str
    run: str
    cause: str
    fix: str


class Catalog(Record):
    # Every job with a run on the volume, whichever job was asked for.
    jobs: list[str]
    runs: list[RunInfo]
    unreadable: list[Unreadable]
    removed: list[Removed]


def read_catalog(volume: Path, job: str | None = None) -> Catalog:
    check_volume_format(volume)
    everything = find_runs(volume)
    runs, unreadable = [], []
    for paths in everything:
        if job not in (None, paths.job):
            continue
        try:
            # The folder's name counts, since people rename what they have copied.
            runs.append(store.read_info(paths).model_copy(update={"job": paths.job, "run": paths.run}))
        except FileNotFoundError:
            continue
        except UserError as error:
            unreadable.append(Unreadable(job=paths.job, run=paths.run, cause=error.cause, fix=error.fix))
    present = {(paths.job, paths.run) for paths in everything}
    return Catalog(
        jobs=sorted({paths.job for paths in everything}),
        runs=sorted(runs, key=lambda info: info.age_order),
        unreadable=unreadable,
        removed=[entry for entry in _read_removed(volume, job) if (entry.job, entry.run) not in present],
    )


def _read_removed(volume: Path, job: str | None) -> list[Removed]:
    latest = {}
    try:
        with (volume / REMOVED_FILE).open("rb") as lines:
            for line in lines:
                try:
                    entry = Removed.model_validate_json(line)
                except ValidationError:
                    continue
                if job in (None, entry.job):
                    latest[entry.job, entry.run] = entry
    except FileNotFoundError:
        pass
    return list(latest.values())
