from tests.support.browser import browser, page
from tests.support.console import api

__all__ = ["api", "browser", "page"]
