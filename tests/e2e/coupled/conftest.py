from tests.e2e.why.conftest import ask

__all__ = ["ask"]
