"""A session's way back to ZooKeeper."""

import shutil
from contextlib import closing, suppress
from secrets import token_hex

from tailrace.cluster.membership.zookeeper import ZooKeeper
from tailrace.config.loading import load
from tailrace.errors import Unavailable
from tests.support.servers import Server
from tests.support.waiting import eventually


def test_a_server_that_has_lost_its_data_is_connected_to_again(tmp_path):
    with Server("zookeeper", tmp_path) as server:
        settings = {"zookeeper": server.address, "cluster.session.timeout.ms": 1000}
        with closing(ZooKeeper(load(settings, environment={}), "id", required=True)) as session:

            def creates():
                with suppress(Unavailable):
                    return session.create("mark")

            assert creates()
            server.stop()
            shutil.rmtree(tmp_path / "data")
            server.start()
            eventually(creates)


def test_a_chroot_is_made_with_its_parents(zookeeper):
    config = load({"zookeeper": f"{zookeeper}/apps-{token_hex(4)}/prod"}, environment={})
    with closing(ZooKeeper(config, "id", required=True)) as session:
        assert session.create("mark", b"here")
        assert session.read("mark").data == b"here"
