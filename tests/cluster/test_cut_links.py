"""A node that is alive, and that another node cannot reach."""

from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest

from tailrace.cluster.membership.members import NodeName
from tailrace.errors import Unavailable
from tailrace.query.table_cache.owners import owners_among
from tests.support.links import Link
from tests.support.node import Node
from tests.support.replicas import Service, all_show, rows, together
from tests.support.servers import Server, free_ports
from tests.support.waiting import eventually

NEAR, FAR = NodeName(1, "a"), NodeName(2, "a")


class PortLink(Link):
    """To a node's ksqlDB port, whose messages do not begin with their length."""

    async def _pass(self, reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(1 << 16):
                await self._whole.wait()
                writer.write(data)
                await writer.drain()


@pytest.fixture
def linked(tmp_path, kafka):
    port = free_ports(1)
    with (
        closing(PortLink(SimpleNamespace(port=port))) as link,
        closing(Service(tmp_path, kafka, "")) as cluster,
    ):
        shared = {
            "bootstrap.servers": kafka,
            "ksql.service.id": cluster.unique("service"),
            "cluster.session.timeout.ms": 3000,
        }
        behind = {"ksql.port": port, "ksql.advertised.listener": f"http://{link.address}"}
        for node, own in ((NEAR, {}), (FAR, behind)):
            cluster.nodes[node] = Node(tmp_path / str(node.shard), shared | own | node._asdict())
        together(*(node.start for node in cluster.nodes.values()))
        yield cluster, link


def test_a_cut_link_fails_distributed_reads_by_name_and_pull_queries_go_on(linked):
    cluster, link = linked
    near, far = cluster.nodes[NEAR], cluster.nodes[FAR]
    table = next(
        name for n in range(99) if owners_among(frozenset([NEAR, FAR]), name := f"T{n}", 1) == [FAR]
    )
    near.sql(f"""
        CREATE TABLE part ON CLUSTER default (n UInt8) ENGINE = MergeTree ORDER BY n;
        CREATE TABLE whole ON CLUSTER default AS part ENGINE = Distributed(default, default, part);
        INSERT INTO part VALUES (1);
        CREATE TABLE {table} (k INT PRIMARY KEY, v INT) WITH (KAFKA_TOPIC = '{cluster.topic()}', FORMAT = 'JSON');
        INSERT INTO {table} VALUES (1, 10)""")
    far.sql("INSERT INTO part VALUES (2)")
    total, lookup = "SELECT sum(n) FROM whole", f"SELECT v FROM {table} WHERE k = 1"
    all_show([near], "SELECT count() FROM system.clusters WHERE is_active AND url != ''", [(2,)])
    assert (rows(near, total), rows(near, lookup)) == ([(3,)], [(10,)])
    assert not list((near.data_dir / "views").glob("*"))

    def read_all_shards():
        with pytest.raises(Unavailable, match=r"shard 2 has no live replica .* was silent for 3 s"):
            near.sql(total)

    link.cut()
    far.sql(f"INSERT INTO {table} VALUES (1, 20)")
    assert together(lambda: rows(near, lookup), read_all_shards)[0] == [(20,)]
    assert rows(far, total) == [(3,)]
    link.mend()
    eventually(lambda: rows(near, total) == [(3,)])


@pytest.mark.soak
def test_a_node_that_has_long_been_cut_off_refuses_reads_unless_all_are(tmp_path, zookeeper):
    with ExitStack() as stack:
        kafka = stack.enter_context(Server("kafka", tmp_path / "kafka"))
        links = [stack.enter_context(closing(Link(kafka))) for _ in "ab"]
        settings = {
            "zookeeper": zookeeper,
            "cluster.session.timeout.ms": 2000,
            "cluster.max.staleness.ms": 2000,
            "ksql.query.pull.enable.standby.reads": "true",
        }
        a, b = (
            stack.enter_context(
                Node(tmp_path / n, settings | {"bootstrap.servers": link.address, "replica": n})
            )
            for n, link in zip("ab", links, strict=True)
        )
        a.sql("""
            CREATE TABLE t ON CLUSTER default (n UInt8) ENGINE = HaMergeTree ORDER BY n;
            CREATE TABLE kv (k INT PRIMARY KEY, v INT) WITH (KAFKA_TOPIC = 'kv', FORMAT = 'JSON', PARTITIONS = 1);
            INSERT INTO t VALUES (1); INSERT INTO kv VALUES (1, 1)""")
        reads = "SELECT max(n) FROM t", "SELECT v FROM kv WHERE k = 1"
        for query in reads * 2:
            all_show([b], query, [(1,)])

        def refuses(query):
            try:
                b.sql(query)
            except Unavailable as error:
                return "cut off from Kafka, and replica a of shard 1 is not" in error.message

        links[1].cut()
        a.sql("INSERT INTO t VALUES (2); INSERT INTO kv VALUES (1, 2)")
        for query in reads:
            eventually(lambda query=query: refuses(query))
        links[0].cut()
        all_show([b], reads[0], [(1,)])
        for link in links:
            link.mend()
        for query in reads:
            all_show([b], query, [(2,)])
