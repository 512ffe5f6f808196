"""What the cluster shows of its nodes: `system.clusters`, and how far their queries are behind."""

from collections.abc import Iterator
from itertools import groupby
from urllib.parse import urlsplit

from tailrace.cluster.membership.members import Members
from tailrace.config import Config
from tailrace.runtime.supervisor import Supervisor
from tailrace.warehouse.hooks import LiveTable

_COLUMNS = {
    "cluster": "String",
    "shard_num": "UInt32",
    "replica_num": "UInt32",
    "replica": "String",
    "host_name": "String",
    "port": "UInt16",
    "is_local": "UInt8",
    "is_active": "UInt8",
    "url": "String",
    "last_heartbeat": "DateTime",
}


def clusters_table(config: Config, members: Members) -> LiveTable:
    def rows() -> Iterator[tuple[object, ...]]:
        for shard, replicas in groupby(members.known(), lambda member: member.node.shard):
            for number, member in enumerate(replicas, 1):
                url, port = member.presence.url, member.presence.clickhouse_port
                name = config.cluster.name, shard, number, member.node.replica
                state = member.node == members.node, member.alive
                yield *name, urlsplit(url).hostname, port, *state, url, member.heard_ms // 1000

    return LiveTable(_COLUMNS, rows)


def query_lags(supervisor: Supervisor) -> dict[str, int]:
    statuses = supervisor.statuses().items()
    return {id: status.lag_messages for id, status in statuses if status.lag_messages}
