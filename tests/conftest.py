"""Fixtures that every package's tests share: real servers, both logs, and unique names."""

import fcntl
import itertools
import os
import shutil
import tempfile
import uuid
from concurrent.futures import wait
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient
from hypothesis.internal.conjecture import providers

import tailrace.log
from tailrace.config.node import NodeSettings

pytest.register_assert_rewrite("tests.support")

from tests.support.servers import Server, already_running  # noqa: E402

# Hypothesis draws constants from whichever modules are imported, so a seeded test would get other
# examples beside other tests. It has no setting for that.
providers._get_local_constants = lambda: providers._local_constants

# Where this run keeps the servers that it starts. xdist's workers inherit it.
_SERVERS = "PYTEST_SERVERS_FOLDER"
# The client that tidies the shared broker, once a test has asked for that broker.
_admins = []


def pytest_configure(config):
    if _SERVERS in os.environ:
        return
    folder = Path(tempfile.mkdtemp(prefix="tailrace-servers-"))
    os.environ[_SERVERS] = str(folder)

    def stop_servers():
        for started in folder.glob("*/pid"):
            Server(started.parent.name, started.parent).stop()
        shutil.rmtree(folder)
        del os.environ[_SERVERS]

    config.add_cleanup(stop_servers)


def _shared_server(name):
    """The server that is already running, or else one that lasts as long as this run."""
    folder = Path(os.environ[_SERVERS])
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / name).exists() and (address := already_running(name)):
            return address
        return Server(name, folder / name).start().address


@pytest.fixture(scope="session")
def kafka():
    """The bootstrap servers of a real broker, which other tests share."""
    address = _shared_server("kafka")
    _admins.append(AdminClient({"bootstrap.servers": address, "log_level": 0}))
    yield address
    _admins.clear()


@pytest.fixture(scope="session")
def zookeeper():
    """The address of a real ZooKeeper, which other tests share."""
    return _shared_server("zookeeper")


class Names:
    """Makes names that no other test uses: `unique("orders")`."""

    def __init__(self):
        self.mark = uuid.uuid4().hex[:10]
        self._numbers = itertools.count()

    def __call__(self, stem="t"):
        return f"{stem}_{self.mark}_{next(self._numbers)}"


@pytest.fixture
def unique(request):
    """Unique names. Topics on the shared broker that contain one are deleted after the test."""
    names = Names()
    yield names
    if "kafka" in request.fixturenames and _admins:
        _delete_topics(_admins[0], names.mark)


def _delete_topics(admin, mark):
    if ours := [topic for topic in admin.list_topics(timeout=60).topics if mark in topic]:
        wait(admin.delete_topics(ours).values(), timeout=60)


@pytest.fixture(params=["embedded", "kafka"])
def node_settings(request, tmp_path, unique):
    """A node's settings, once for each kind of log, with a service id of its own."""
    brokers = request.getfixturevalue("kafka") if request.param == "kafka" else ""
    return NodeSettings(
        data_dir=tmp_path / "data", bootstrap_servers=brokers, service_id=unique("service")
    )


@pytest.fixture
def log(node_settings):
    """The embedded log, and then a real Kafka."""
    with closing(tailrace.log.open_log(node_settings)) as opened:
        yield opened
