import pytest

from tailrace.formats import MemoryRegistry
from tests.support.registry import RegistryServer


@pytest.fixture
def registry():
    return MemoryRegistry()


@pytest.fixture
def registry_server():
    with RegistryServer() as server:
        yield server
