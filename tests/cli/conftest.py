from tests.support.doors import node

__all__ = ["node"]
