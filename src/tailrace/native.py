"""The optional C modules. Queries give the same results without them, more slowly."""

import logging
from importlib import import_module
from typing import Any

logger = logging.getLogger(__name__)


def load(name: str) -> Any:
    """None if the module was not built."""
    try:
        return import_module(name)
    except ImportError as error:
        logger.debug("%s is not used: %s", name, error)
        return None
