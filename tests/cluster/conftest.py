import pytest

from tests.support.replicas import service


@pytest.fixture(scope="module")
def shard(tmp_path_factory, kafka, zookeeper):
    with service(tmp_path_factory, kafka, zookeeper, "1a", "1b") as running:
        yield running


@pytest.fixture
def pair(shard):
    return shard.nodes["1a"], shard.nodes["1b"]
