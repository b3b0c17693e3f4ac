from tests.e2e.faults.conftest import nodes
from tests.e2e.why.conftest import ask

__all__ = ["ask", "nodes"]
