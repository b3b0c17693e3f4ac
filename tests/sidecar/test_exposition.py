import subprocess
import sys

import pytest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from jobscribe.sidecar import metrics


def served() -> dict[str, tuple[str, float]]:
    families = text_string_to_metric_families(metrics.exposition().decode())
    return {sample.name: (family.type, sample.value) for family in families for sample in family.samples}


def test_the_process_metrics_are_those_of_the_usual_client() -> None:
    ours = served()
    usual = [family for family in REGISTRY.collect() if family.name.startswith("process_")]
    assert len(usual) == 6
    for family in usual:
        (sample,) = family.samples
        assert ours[sample.name] == (family.type, pytest.approx(sample.value, rel=0.2, abs=2))


def test_a_gauge_falls_again() -> None:
    _, before = served()["jobscribe_sidecar_connections"]
    with metrics.CONNECTED.track_inprogress():
        assert served()["jobscribe_sidecar_connections"] == ("gauge", before + 1)
    assert served()["jobscribe_sidecar_connections"] == ("gauge", before)


def test_the_sidecar_loads_no_library() -> None:
    script = "import sys; old = {*sys.modules}; import jobscribe.sidecar.__main__; "
    script += "print(*sys.modules.keys() - old)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"jobscribe"}
