"""What jobscribe is measured beside: `cat`, which is the limit, and rsyslog at its best."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import BUILD, Printing
from benchmarks.processes import Process, await_success, require_alive, running
from tests.waiting import wait_for

_RSYSLOG = BUILD / "rsyslog"
_RSYSLOG_CONFIG = """
global(workDirectory="{folder}")
main_queue(queue.type="FixedArray" queue.size="50000" queue.dequeueBatchSize="4096")
module(load="imfile" mode="inotify")
template(name="bare" type="string" string="%msg%\\n")
input(type="imfile" file="{source}" tag="bench" addMetadata="off")
if $inputname == "imfile" then action(type="omfile" file="{target}" template="bare" ioBufferSize="1m")
"""


def synced(path: Path) -> float:
    """Returns the moment at which the file was safe."""
    with path.open() as file:
        os.fdatasync(file)
    return time.monotonic()


def through_cat(printing: Printing, target: Path) -> None:
    with (
        target.open("wb") as file,
        running(printing.command, stdout=subprocess.PIPE) as program,
        running(["cat"], stdin=program.stdout, stdout=file) as cat,
    ):
        await_success(cat)
        await_success(program)


def unpack_rsyslog() -> None:
    """With the libraries that this machine lacks. Installing the package would start a service."""
    if _RSYSLOG.exists():
        return
    if not shutil.which("apt-get"):
        raise RuntimeError("rsyslog comes from apt, so this part needs Debian or a derivative.")
    simulate = ["apt-get", "--simulate", "--no-install-recommends", "install", "rsyslog"]
    if subprocess.run(simulate, capture_output=True).returncode:
        subprocess.run(["apt-get", "-qq", "update"], check=True)
    plan = subprocess.check_output(simulate, text=True).splitlines()
    packages = {"rsyslog", *(line.split()[1] for line in plan if line.startswith("Inst "))}
    BUILD.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD) as draft:
        download = ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", *packages]
        subprocess.run(download, cwd=draft, check=True)
        for package in Path(draft).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, f"{draft}/root"], check=True)
        Path(draft, "root").rename(_RSYSLOG)


def _rsyslog_environment() -> dict[str, str]:
    libraries = {str(path.parent) for path in _RSYSLOG.rglob("lib*.so.*")}
    modules = next(_RSYSLOG.rglob("imfile.so")).parent
    # Without TZ, it looks at /etc/localtime for every line.
    return {"TZ": "UTC", "LD_LIBRARY_PATH": ":".join(libraries), "RSYSLOG_MODDIR": f"{modules}/"}


def rsyslog_version() -> str:
    banner = subprocess.check_output([_RSYSLOG / "usr/sbin/rsyslogd", "-v"], env=_rsyslog_environment())
    return banner.split()[1].decode()


@contextlib.contextmanager
def rsyslog(folder: Path, source: Path, target: Path) -> Iterator[Process]:
    """Copies lines from `source`, which it has open by the time this yields, to `target`."""
    source.touch()
    target.touch()
    config = folder / "rsyslog.conf"
    config.write_text(_RSYSLOG_CONFIG.format(folder=folder, source=source, target=target))
    command: list[str | Path] = [_RSYSLOG / "usr/sbin/rsyslogd", "-n", "-iNONE", "-f", config]
    with running(command, env=_rsyslog_environment()) as process:

        def watching() -> bool:
            require_alive(process)
            with contextlib.suppress(FileNotFoundError):
                return any(fd.samefile(source) for fd in Path(f"/proc/{process.pid}/fd").iterdir())
            return False

        wait_for(watching, "rsyslog to open its input")
        yield process
