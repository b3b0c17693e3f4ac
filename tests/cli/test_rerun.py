"""`rerun` for local runs. tests/e2e/debugging has it on a cluster."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.cli.command import Cli
from tests.record.volumes import files_of

EXAMPLE = Path(__file__).parents[2] / "manifests/examples/rerun.yaml"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def failed(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cli]:
    with Cli(tmp_path_factory.mktemp("rerun") / "home") as cli:
        cli.env["TMPDIR"] = str(tmp_path_factory.mktemp("scratch"))
        assert cli.start("run", "--local", "-f", EXAMPLE).finish().code == 1
        record = files_of(cli.folder)
        yield cli
        assert files_of(cli.folder) == record


def test_a_worker_fails_again_as_it_did(failed: Cli) -> None:
    outcome = failed.start("rerun", "rerun", "-w", "2", "--local").finish()

    assert (outcome.code, outcome.out) == (1, b"Attempt 1 on shard-2.csv\n")
    assert "as attempt 1, which exited with code 1" in outcome.err and "The shard is empty" in outcome.err


def test_a_shell_has_the_environment_and_the_command(failed: Cli) -> None:
    script = b'echo $JOBSCRIBE_LOCAL_ID; SHARD=mine "$@"; exit 7'
    outcome = failed.start(
        "rerun", "rerun", "-w", "2", "--attempt", "0", "--shell", "--local", stdin=script
    ).finish()

    assert (outcome.code, outcome.out) == (7, b"0\nAttempt 0 on mine\n")


def test_a_dry_run_prints_a_line_that_does_the_same(failed: Cli) -> None:
    line = failed("rerun", "rerun", "-w", "3", "--dry-run", "--local").out.decode()

    assert failed.shell(line).out == b"Attempt 0 on shard-3.csv\nThe mean is 12.0\n"
    assert "KUBECONFIG" not in line


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["-w", "4"], "-w takes 0 to 3"),
        (["-w", "master"], "has no master"),
        (["-w", "0-1"], "more than one worker"),
        (["-w", "2", "--attempt", "2"], "Its last is 1"),
        (["-w", "2", "--keep"], "a local run has none"),
        (["-w", "2", "--run", "previous"], "has no previous run"),
        ([], "Missing option '-w'"),
    ],
)
def test_mistakes_are_explained(failed: Cli, words: list[str], said: str) -> None:
    assert said in failed.refusal("rerun", "rerun", "--local", *words)


def test_it_runs_where_the_worker_did_and_leaves_its_log_files(cli: Cli, tmp_path: Path) -> None:
    (cli.home / "there").mkdir()
    cli.env["TMPDIR"] = str(tmp_path)
    script = "pwd; echo note > $JOBSCRIBE_LOG_DIR/own.log; kill -9 $$"
    cli.shell(f"cd there; jobscribe run --local --name app -- sh -c '{script}'")

    outcome = cli.start("rerun", "app", "-w", "0", "--local").finish()

    assert (outcome.code, outcome.out.decode()) == (137, f"{cli.home}/there\n")
    assert (Path(outcome.err.split()[-1]) / "own.log").read_text() == "note\n"


def test_a_cluster_runs_command_is_not_started_on_this_machine(cli: Cli) -> None:
    cli("run", "--local", "--name", "app", "--", "true")
    [info] = cli.folder.glob("app/2*/run.json")
    info.write_text(info.read_text().replace('"namespace": ""', '"namespace": "team"'))

    assert "add -n team" in cli.refusal("rerun", "app", "-w", "0", "--local")
