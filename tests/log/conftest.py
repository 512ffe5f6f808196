from contextlib import ExitStack, closing

import pytest

from tailrace.log import Partition


@pytest.fixture
def keep(log):
    """Closes a client when the test ends."""
    with ExitStack() as stack:
        yield lambda client: stack.enter_context(closing(client))


@pytest.fixture
def topic(log, unique):
    return log.create_topic(unique(), 1).name


@pytest.fixture
def only(topic):
    return Partition(topic, 0)
