"""Real Open MPI on this machine: conda-forge's 5, and Debian's 4.1 too where it is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.machine import lacking

_VERSIONS = ["5", *(["debian"] if shutil.which("mpirun.openmpi") else [])]


@pytest.fixture(scope="session")
def openmpi5() -> Path:
    if not shutil.which("micromamba"):
        lacking("micromamba, to install Open MPI")
    return Path(subprocess.check_output([Path(__file__).with_name("install-openmpi5")], text=True).strip())


@pytest.fixture(params=_VERSIONS)
def openmpi(request: pytest.FixtureRequest, openmpi5: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Puts mpirun on the PATH, and mpi4py on Python's."""
    monkeypatch.setenv("PYTHONPATH", str(openmpi5 / "python"))
    # Looking for faster networks takes each start a second or more.
    monkeypatch.setenv("OMPI_MCA_pml", "ob1")
    # Shared memory is enough here, and TCP warns of some machines' interfaces.
    monkeypatch.setenv("OMPI_MCA_btl", "^tcp")
    if request.param == "5":
        monkeypatch.setenv("PATH", f"{openmpi5}/openmpi/bin:{os.environ['PATH']}")
        monkeypatch.setenv("MPI4PY_LIBMPI", f"{openmpi5}/openmpi/lib/libmpi.so.40")
