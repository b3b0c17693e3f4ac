import pytest

from tests.e2e.faults.nodes import Nodes


@pytest.fixture
def nodes(need) -> Nodes:
    return Nodes(need("cluster_script"))
