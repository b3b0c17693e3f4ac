"""Every read operation: its route, its request and reply, and the function that runs it beside the files.

To add an operation, add a function here, and a row to the table in docs/guides/reading-logs.md. The archive
then serves it, and `volume.call(reads.NAME, request, run)` runs it on a folder or through an archive pod.
Commands and archives of different versions talk to each other, so existing routes and JSON must not change.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import BaseModel, NonNegativeInt

from jobscribe.operations.base import NoRequest, OperationTable, ReadContext, StrictRequest
from jobscribe.query.copy.run_files import FileEvent, RunFiles, list_run_files, send_run_file
from jobscribe.query.copy.sender import CopiedFile, CopyEvent, send_run
from jobscribe.query.events import Event, Query, ResumePoint
from jobscribe.query.run_snapshot import RunSnapshots
from jobscribe.query.search.events import RunsSearch, SearchEvent
from jobscribe.query.space import VolumeSpace, read_space
from jobscribe.record.catalog import Catalog, catalog_of, read_catalog
from jobscribe.record.layout import find_runs
from jobscribe.record.pruning import PruneRule

if TYPE_CHECKING:
    from jobscribe.operations.stacks import StackReport
    from jobscribe.query.compare import LineKinds, LineKindsRequest
    from jobscribe.query.pages.log_page import LogPage, PageRequest
    from jobscribe.query.pages.log_search import Matches, SearchRequest
    from jobscribe.query.search.page import Hits, HitsRequest
    from jobscribe.record.growth import Growth
    from jobscribe.timeline.model import Timeline

OPERATIONS = OperationTable()
_RUN = "/v1/runs/{job}/{run}"


class CatalogRequest(BaseModel):
    job: str | None = None
    # Leave out the runs of DistributedJobs. An older archive ignores this.
    captured: bool = False


@OPERATIONS.add("GET", "/v1/runs")
def catalog(context: ReadContext, request: CatalogRequest) -> Catalog:
    if context.placed:
        runs = [*context.placed, *find_runs(context.volume, storage=context.storage)]
        found = catalog_of(runs, request.job, context.storage)
    else:
        found = read_catalog(context.volume, request.job, context.storage)
    if request.captured:
        return found.model_copy(update={"runs": [info for info in found.runs if info.owner], "removed": []})
    return found


@OPERATIONS.add("GET", "/v1/space")
def space(context: ReadContext, request: NoRequest) -> VolumeSpace:
    return read_space(context.volume)


@OPERATIONS.add("GET", "/v1/growth", slow=True, lazy_imports=["jobscribe.record.growth"])
def growth(context: ReadContext, request: NoRequest) -> "Growth":
    from jobscribe.record.growth import read_growth

    return read_growth(context.volume, context.storage)


class SnapshotsRequest(StrictRequest):
    # Each is a job's name and a run's ID.
    runs: list[tuple[str, str]]
    evidence: bool = False


@OPERATIONS.add("POST", "/v1/dossiers")
def snapshots(context: ReadContext, request: SnapshotsRequest) -> RunSnapshots:
    from jobscribe.operations.snapshots import read_snapshots

    runs = (context.locate(*run) for run in request.runs)
    return read_snapshots(runs, evidence=request.evidence, served=context.served)


class LogsRequest(StrictRequest):
    query: Query = Query()
    # By worker, where to resume after a broken connection.
    marks: dict[int, ResumePoint] = {}


@OPERATIONS.add("POST", f"{_RUN}/logs", streams=True, lazy_imports=["jobscribe.query.stream.reader"])
def logs(context: ReadContext, request: LogsRequest) -> Iterator[Event]:
    from jobscribe.query.stream.reader import read_logs

    return read_logs(context.paths, request.query, request.marks, served=context.served)


class CopyRequest(StrictRequest):
    have: list[CopiedFile] = []
    follow: bool = False


@OPERATIONS.add("POST", f"{_RUN}/copy", streams=True)
def copy(context: ReadContext, request: CopyRequest) -> Iterator[CopyEvent]:
    have = {file.path: file for file in request.have}
    return send_run(context.paths, have, follow=request.follow, served=context.served)


class FilesRequest(StrictRequest):
    prefix: str = ""


@OPERATIONS.add("POST", f"{_RUN}/files")
def files(context: ReadContext, request: FilesRequest) -> RunFiles:
    return list_run_files(context.paths, request.prefix)


class FileRequest(StrictRequest):
    path: str
    start: NonNegativeInt = 0
    stop: NonNegativeInt | None = None


@OPERATIONS.add("POST", f"{_RUN}/file", streams=True)
def file(context: ReadContext, request: FileRequest) -> Iterator[FileEvent]:
    return send_run_file(context.paths, request.path, request.start, request.stop)


@OPERATIONS.add("POST", f"{_RUN}/page", slow=True, lazy_imports=["jobscribe.query.pages.log_page"])
def page(context: ReadContext, request: "PageRequest") -> "LogPage":
    from jobscribe.query.pages.log_page import read_page

    return read_page(context.paths, request, served=context.served)


@OPERATIONS.add("POST", f"{_RUN}/search", slow=True, lazy_imports=["jobscribe.query.pages.log_search"])
def search(context: ReadContext, request: "SearchRequest") -> "Matches":
    from jobscribe.query.pages.log_search import search_log

    # In the archive pod, each request already has a process of its own.
    if request.regex and not context.served:
        from jobscribe.query.pages.search_process import search_in_subprocess

        return search_in_subprocess(search_log, context.paths, request)
    return search_log(context.paths, request, served=context.served)


@OPERATIONS.add("POST", "/v1/search", streams=True, lazy_imports=["jobscribe.query.search.runs"])
def search_runs(context: ReadContext, request: RunsSearch) -> Iterator[SearchEvent]:
    from jobscribe.query.search import runs

    return runs.search_runs(context.locate, request, served=context.served)


@OPERATIONS.add("POST", "/v1/search/page", slow=True, lazy_imports=["jobscribe.query.search.page"])
def search_page(context: ReadContext, request: "HitsRequest") -> "Hits":
    from jobscribe.query.search.page import find_hits

    if request.regex and not context.served:
        from jobscribe.query.pages.search_process import search_in_subprocess

        return search_in_subprocess(find_hits, context.locate, request)
    return find_hits(context.locate, request, served=context.served)


@OPERATIONS.add(
    "GET", f"{_RUN}/timeline", lazy_imports=["jobscribe.timeline.model", "jobscribe.timeline.build"]
)
def timeline(context: ReadContext, request: NoRequest) -> "Timeline":
    from jobscribe.timeline.build import build_timeline

    return build_timeline(context.paths)


@OPERATIONS.add("POST", f"{_RUN}/line-kinds", slow=True, lazy_imports=["jobscribe.query.compare"])
def line_kinds(context: ReadContext, request: "LineKindsRequest") -> "LineKinds":
    from jobscribe.query.compare import read_line_kinds

    return read_line_kinds(context.paths, request, served=context.served)


class StacksRequest(StrictRequest):
    # None for all.
    workers: list[int] | None = None


@OPERATIONS.add("POST", f"{_RUN}/stacks", slow=True, lazy_imports=["jobscribe.operations.stacks"])
def stacks(context: ReadContext, request: StacksRequest) -> "StackReport":
    from jobscribe.operations.stacks import stored_report

    return stored_report(context.paths, set(request.workers) if request.workers else None)


# Only the volume's writer has the sidecars' connections, so it answers this route itself.
TAKE_STACKS_ROUTE = f"{_RUN}/stacks/take"
# A read that the volume's writer answers from its memory.
TIERING_ROUTE = "/v1/tiering"
# Pruning shares the server but is not a read: it runs in the volume's writer, and is never retried.
PRUNE_ROUTE = "/v1/prune"
# The same holds for compressing, whose request is in record/converted/report.py.
COMPRESS_ROUTE = "/v1/compress"


class PruneRequest(StrictRequest):
    rule: PruneRule = PruneRule()
    dry_run: bool = False
