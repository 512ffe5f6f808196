from tests.support.console import api
from tests.support.doors import node

__all__ = ["api", "node"]
