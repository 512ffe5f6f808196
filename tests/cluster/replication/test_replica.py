"""A replica's place in its topic, across a snapshot."""

from contextlib import closing
from types import SimpleNamespace

from msgspec.structs import replace

from tailrace.cluster.replication.entries import Barrier
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.replication.table import Applied
from tailrace.config.node import NodeSettings
from tailrace.log import open_log
from tests.support.waiting import eventually


class EmptyTable:
    target = SimpleNamespace(name="empty")
    applied = Applied()

    def record(self, **changes):
        self.applied = replace(self.applied, **changes)

    def incoming(self):
        return None

    def recover(self):
        pass


def test_a_replica_that_copies_a_snapshot_is_no_longer_at_its_barrier(tmp_path):
    table, stops = EmptyTable(), []

    def restore(replica):
        # The waiting command may run from here on, if the replica still claims to have stopped.
        stops.append(replica.stopped_at)
        table.record(lost="")

    with closing(open_log(NodeSettings(data_dir=tmp_path))) as log:
        replica = Replica(table, "", log, log.create_topic("table", 1).name, lambda: 0, restore)
        replica.append(Barrier(1))
        replica.follower.start()
        try:
            eventually(lambda: replica.stopped_at == 1)
            replica.require_snapshot("it differs")
            assert eventually(lambda: stops) == [0]
        finally:
            replica.follower.stop()
            replica.follower.join()
