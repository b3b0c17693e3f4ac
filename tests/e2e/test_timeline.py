"""`jobscribe timeline` on runs of the real cluster, read through the archive pod."""

import csv
from pathlib import Path

from playwright.sync_api import Page, expect

from tests.browser import browser, page  # noqa: F401
from tests.e2e.harness import GATE, Jobs, Namespace, pod_spec
from tests.e2e.harness.kubectl import eventually
from tests.e2e.why.asking import Asker
from tests.timeline.test_command import line_of

SCRIPT = f'test "$JOBSCRIBE_WORKER_ID$JOBSCRIBE_ATTEMPT" != 10 || exit 3; echo up; {GATE}'


def test_a_run_that_is_suspended_fails_once_and_is_deleted(
    namespace: Namespace,
    jobs: Jobs,
    tmp_path: Path,
    page: Page,  # noqa: F811
) -> None:
    job = namespace.submit(jobs.shell("drawn", SCRIPT, replicas=2, suspend=True))
    job.wait_held("Suspended")
    with Asker(namespace, tmp_path) as ask:

        def drawn() -> str:
            return ask("timeline", "drawn").out.decode()

        eventually(lambda: "path" in job.status(), "the run to reach its volume")
        eventually(lambda: line_of(drawn(), "worker 0").endswith("held: Suspended"), "the hold to be drawn")
        namespace.kubectl("patch", "djob", "drawn", "--type=merge", "-p", '{"spec":{"suspend":false}}')
        for worker in range(2):
            job.wait_log(worker, b"up")
        live = drawn()
        assert "so far" in live and line_of(live, "worker 1").endswith("running, 2 attempts")

        for pod in ("0-0", "0-1"):
            namespace.kubectl.wait_ready(f"drawn-{pod}")
            job.open_gate(pod)
        job.wait_complete()
        namespace.kubectl("delete", "djob", "drawn")
        text = drawn()
        assert text.startswith("Job drawn: Succeeded") and "unknown" not in text
        assert "X" in line_of(text, "worker 1") and line_of(text, "Memory")
        ask("timeline", "drawn", "--out", "drawn.csv")
        ask("timeline", "drawn", "--out", "drawn.html")

    with (ask.home / "drawn.csv").open(newline="") as file:
        rows = {(row["worker"], row["attempt"]): row for row in csv.DictReader(file)}
    assert {key: row["exit_code"] for key, row in rows.items()} == {
        ("0", "0"): "0",
        ("1", "0"): "3",
        ("1", "1"): "0",
    }
    phases = ("held", "scheduling", "starting", "running", "retrying", "flushing")
    spent = {key: {each for each in phases if float(row[f"{each}_seconds"])} for key, row in rows.items()}
    assert {"held", "starting", "running", "flushing"} <= spent["0", "0"]
    assert spent["1", "1"] == {"retrying", "running", "flushing"}

    page.goto((ask.home / "drawn.html").as_uri())
    expect(page.locator(".jt-findings")).to_contain_text("in 1 failed attempt")
    page.get_by_role("row", name="waiting to retry").get_by_role("button").click()
    expect(page.locator(".jt-tip")).to_contain_text("worker 1, attempt 1")


def test_only_the_workers_that_cannot_start_are_held(
    namespace: Namespace, jobs: Jobs, tmp_path: Path
) -> None:
    manifest = jobs.shell("stuck", "echo up; sleep 600")
    manifest["spec"]["workers"].append({"replicas": 1, "template": jobs.template(["true"])})
    pod_spec(manifest, 1)["nodeSelector"] = {"no-such": "label"}
    job = namespace.submit(manifest)
    job.wait_held("Unschedulable")
    job.wait_log(0, b"up")
    with Asker(namespace, tmp_path) as ask:
        text = ask("timeline", "stuck").out.decode()
    assert line_of(text, "worker 0").endswith("running")
    assert line_of(text, "worker 1").endswith("held: NoNodeMatches")
    assert line_of(text, "Yet to start").endswith("Worker 1.")
