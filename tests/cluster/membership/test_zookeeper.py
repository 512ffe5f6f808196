"""A session's way back to ZooKeeper."""

import shutil
from contextlib import closing, suppress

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
