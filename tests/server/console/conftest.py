from tests.support.console import api

__all__ = ["api"]
