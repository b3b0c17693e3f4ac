"""The package, installed as a user would: in a fresh virtual environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def succeed(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class User:
    """Someone with a home folder and a virtual environment, and no sight of the checkout."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.bin = home / "venv/bin"
        succeed(sys.executable, "-m", "venv", home / "venv", cwd=home)

    def install(self, requirement: str | Path, *variables: str) -> None:
        succeed("env", *variables, self.bin / "pip", "install", "--no-compile", requirement, cwd=self.home)

    def jobscribe(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        environment = {"HOME": str(self.home), "PATH": f"{self.bin}:{os.defpath}"}
        command = [str(self.bin / "jobscribe"), *arguments]
        return subprocess.run(command, cwd=self.home, env=environment, capture_output=True, text=True)


@pytest.fixture
def user(tmp_path: Path) -> User:
    return User(tmp_path)


@pytest.fixture
def clone(tmp_path: Path) -> Path:
    """A repository of the work tree's files that git does not ignore, so no compiled tap comes along."""
    clone = tmp_path / "clone"
    listed = succeed("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    succeed("git", "init", cwd=clone)
    succeed("git", "add", ".", cwd=clone)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    succeed("git", *identity, "commit", "-m", "Snapshot", cwd=clone)
    return clone


def assert_runs_locally(user: User) -> None:
    done = user.jobscribe("run", "--local", "--workers", "3", "--", "python", "-c", 'print("hello")')

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("hello") == 3
    logs = {path.name: path.read_bytes() for path in user.home.glob(".jobscribe/*/logs/*")}
    assert logs == {f"worker-{worker}.log.0": b"hello\n" for worker in range(3)}


def test_wheel_runs_a_local_job(user: User, clone: Path) -> None:
    # By way of the source distribution, which shows that it is whole too.
    succeed(sys.executable, "-m", "build", cwd=clone)
    (wheel,) = clone.glob("dist/*.whl")
    static = {
        str(path.relative_to(clone / "operator")) for path in clone.glob("operator/jobscribe/*/static/*")
    }
    assert static and static <= set(zipfile.ZipFile(wheel).namelist())
    user.install(wheel)
    shutil.rmtree(clone)

    assert_runs_locally(user)
    assert "Usage:" in succeed(user.bin / "kubectl-jobscribe", "--help", cwd=user.home)


def test_git_url_runs_a_local_job(user: User, clone: Path) -> None:
    user.install(f"git+{clone.as_uri()}")
    shutil.rmtree(clone)

    assert_runs_locally(user)


def test_without_a_compiler_it_reads_and_says_what_local_needs(user: User, clone: Path) -> None:
    volume = str(user.home / "volume")
    ours = Path(sys.executable).with_name("jobscribe")
    succeed(ours, "run", "--local", "--dir", volume, "--name", "hello", "--", "echo", "hello", cwd=user.home)

    user.install(clone, "CC=/nonexistent")

    read = user.jobscribe("logs", "hello", "--dir", volume, "--raw", "-w", "0")
    assert (read.returncode, read.stdout) == (0, "hello\n"), read.stderr
    refused = user.jobscribe("run", "--local", "--", "echo", "hello")
    assert refused.returncode != 0
    assert "C compiler" in refused.stderr
    assert "Traceback" not in refused.stderr
