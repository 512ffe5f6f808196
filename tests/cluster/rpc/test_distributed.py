"""Distributed tables, over three real nodes in two shards."""

import os
import signal

import httpx
import pytest

from tailrace.errors import Denied, LimitExceeded, Rejected, TailraceError, Unavailable
from tests.support.node import Node
from tests.support.replicas import advance_sequence, all_show, rows, service
from tests.support.waiting import eventually, eventually_equal

COLUMNS = "(n UInt32, s String, tags Array(String), twice UInt64 MATERIALIZED n * 2)"
ROWS = "SELECT toUInt32(number) AS n, concat('it''s ', toString(n % 4)), [toString(n % 3)] FROM numbers(12)"


OVER = "CREATE OR REPLACE TABLE onward AS part ENGINE = Distributed(default, default, "
ON_SHARDS = [
    "SELECT count(*), count(), SUM(n), avg(maybe), min(s), count(DISTINCT s), maxMerge(seen) FROM @",
    "SELECT sum(maybe), uniq(maybe), min(n), count(maybe) FROM @ WHERE n > 1e9",
    "SELECT s, sum(n) / count() AS mean FROM @ GROUP BY s HAVING mean > 99999 ORDER BY mean DESC",
    "SELECT n % 3 AS n, argMax(s, @.n) AS last FROM @ GROUP BY 1 ORDER BY 1",
    "WITH n % 7 AS day SELECT day + 1, countIf(maybe > 2) FROM @ WHERE day > 2 GROUP BY day ORDER BY day",
    "SELECT maybe, pair.a, quantilesExact(0.1, 0.5)(n % 2 = 0 ? 1 : 2) IS NULL FROM @ WHERE n < 9 GROUP BY ALL ORDER BY ALL",
    "SELECT s, maybe, sum(n) FROM @ GROUP BY s, maybe WITH ROLLUP WITH TOTALS ORDER BY ALL",
    "SELECT arrayMap(n -> n + 1, tags) AS t2, sumArray(tags) FROM @ GROUP BY t2 ORDER BY t2",
    "SELECT s, rank() OVER (ORDER BY sum(n) DESC) FROM @ GROUP BY s ORDER BY s",
    "SELECT max(total) FROM (SELECT s, sum(n) AS total FROM @ GROUP BY s)",
    "SELECT DISTINCT s, n % 2 FROM @ ORDER BY ALL",
    "SELECT n, s FROM @ ORDER BY s DESC, n * -1 LIMIT 3 OFFSET 2",
    "SELECT * EXCEPT seen FROM @ WHERE arrayExists(x -> x = 2, tags) ORDER BY n DESC LIMIT 2",
    "SELECT intDiv(n, 3) AS third FROM @ ORDER BY 1 LIMIT 1 WITH TIES",
    "SELECT 1 FROM @ LIMIT 2",
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, kafka, zookeeper):
    with service(tmp_path_factory, kafka, zookeeper, "1a", "2a", "2b") as running:
        one, two = running.nodes["1a"], running.nodes["2a"]
        one.sql(f"""
            CREATE TABLE part ON CLUSTER default {COLUMNS} ENGINE = HaMergeTree ORDER BY n;
            CREATE TABLE d ON CLUSTER default AS part ENGINE = Distributed('{{cluster}}', currentDatabase(), part, rand());
            CREATE TABLE plain {COLUMNS} ENGINE = MergeTree ORDER BY n;
            INSERT INTO plain {ROWS};
            INSERT INTO part {ROWS} WHERE n < 5""")
        two.sql(f"INSERT INTO part {ROWS} WHERE n >= 5")
        all_show([running.nodes["2b"]], "SELECT count() FROM part", [(7,)])
        yield running


@pytest.fixture
def node(cluster):
    return cluster.nodes["1a"]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM @",
        "SELECT count(*), count() FROM @",
        "SELECT *, twice FROM @ WHERE s = 'it''s 1' AND n > 1",
        "SELECT s, uniqExact(n) FROM @ WHERE n IN (1, 5, 9, 10) GROUP BY s",
        "SELECT n + 6 AS n FROM @ WHERE n > 10",
        "SELECT default.@.n FROM default.@ PREWHERE default.@.twice > 8 WHERE has(tags, '1')",
        "SELECT m FROM @ WHERE (n + 1 AS m) > 7 AND toDate(n) < today()",
        "SELECT COLUMNS('^[ns]$') FROM @ WHERE arrayExists(x -> x = '2', tags)",
        "WITH n * 3 AS thrice SELECT thrice FROM @ WHERE thrice > 20",
        "SELECT n, tags FROM @ ARRAY JOIN tags WHERE tags = '0'",
        "SELECT a.n, b.n FROM @ a JOIN @ b ON a.s = b.s WHERE a.n < 3 AND b.n > 6",
        "SELECT a.n, b.n FROM @ a RIGHT JOIN @ b ON a.n = b.n + 6 WHERE a.n = 0",
        "SELECT a.n, b.n FROM @ a LEFT JOIN @ b ON a.n = b.n + 6 WHERE b.n = 0 AND a.n != 2",
        "SELECT n FROM @ WHERE n IN (SELECT n + 4 FROM @ WHERE n < 3)",
        "SELECT number FROM numbers(20) WHERE (toUInt32(number), 'it''s 0', ['0']) IN @",
        "SELECT n FROM @ WHERE n > 100",
        "SELECT avg(n), uniqExact(s), quantileExact(0.25)(n), min(n), sum(DISTINCT n % 4) FROM @",
        "SELECT min(n), max(s), count() FROM @ WHERE n > 7",
        "SELECT s, count() AS c FROM @ GROUP BY s HAVING c > 2 ORDER BY sum(n) DESC LIMIT 2",
        "SELECT DISTINCT s FROM @",
        "SELECT n FROM @ ORDER BY s, n DESC LIMIT 2, 3",
        "SELECT s, n FROM @ ORDER BY n LIMIT 1 BY s LIMIT 3",
        "SELECT n, sum(n) OVER () FROM @ ORDER BY n LIMIT 2",
        "SELECT arrayJoin(tags) AS tag, count() FROM @ GROUP BY tag",
        "SELECT n FROM @ WHERE n > 2 ORDER BY n SETTINGS limit = 2, offset = 3",
    ],
)
def test_it_answers_as_one_table_with_all_the_rows_would(node, query):
    distributed, plain = (rows(node, query.replace("@", table)) for table in ("d", "plain"))
    assert sorted(distributed) == sorted(plain)


def test_rows_know_their_shard_and_parameters_reach_it(node):
    query = "SELECT _shard_num, count() FROM d WHERE n >= {low:UInt8} GROUP BY 1 ORDER BY 1"
    answer = httpx.post(
        node.clickhouse_url, params={"param_low": 3}, content=query, trust_env=False
    )
    assert answer.text == "1\t2\n2\t7\n"


def test_only_the_columns_and_rows_that_a_query_needs_are_fetched(node):
    node.sql("""
        CREATE VIEW huge ON CLUSTER default AS SELECT number AS n, throwIf(number >= 0) AS never FROM numbers(1e15);
        CREATE TABLE all_huge (n UInt64, never UInt8) ENGINE = Distributed(default, default, huge)""")
    assert rows(node, "SELECT sum(n) FROM all_huge WHERE n < 4 AND _shard_num > 0") == [(12,)]
    with pytest.raises(Rejected, match=r"shard \d cannot read default.huge: .*throwIf"):
        node.sql("SELECT never FROM all_huge WHERE n < 4")


def test_a_read_past_the_limit_is_refused_and_partial_results_stay_within_it(tmp_path):
    with Node(tmp_path, {"cluster.distributed.max.bytes": 100_000}) as alone:
        alone.sql("""
            CREATE VIEW v AS SELECT number AS n FROM numbers(1e12);
            CREATE TABLE d AS v ENGINE = Distributed(default, default, v)""")
        alone.sql("""
            CREATE TABLE t (n UInt32, s LowCardinality(String), maybe Nullable(Int8), tags Array(UInt8),
                pair Tuple(a UInt8, b String), seen AggregateFunction(max, UInt32)) ENGINE = MergeTree ORDER BY n;
            INSERT INTO t SELECT number, toString(number % 4), nullIf(number % 5, 0), [number % 3], (number % 2, 'b'),
                initializeAggregation('maxState', toUInt32(number)) FROM numbers(200000);
            CREATE TABLE all_t AS t ENGINE = Distributed(default, default, t)""")
        for query in ON_SHARDS:
            answers = [
                httpx.post(
                    alone.clickhouse_url,
                    content=f"{query.replace('@', table)} FORMAT TSVWithNamesAndTypes",
                    trust_env=False,
                )
                for table in ("all_t", "t")
            ]
            assert answers[0].text == answers[1].raise_for_status().text, query
        with pytest.raises(TailraceError, match=r"without ZooKeeper, .* only reads"):
            alone.sql("INSERT INTO d VALUES (1)")
        with pytest.raises(LimitExceeded, match="exceed 100,000 bytes"):
            alone.sql("SELECT n FROM d ORDER BY n")
        eventually_equal(lambda: rows(alone, "SELECT count() FROM system.processes"), [(1,)])


def test_inserts_and_views_reach_the_shards_of_their_keys_all_or_not_at_all(cluster, node):
    one, twos = [node], [cluster.nodes["2a"], cluster.nodes["2b"]]
    topic = cluster.topic(2)
    node.sql("""
        CREATE TABLE keyed ON CLUSTER default (n Int32, s String DEFAULT 'fed') ENGINE = HaUniqueMergeTree ORDER BY n UNIQUE KEY n;
        CREATE TABLE seen ON CLUSTER default (n Int32) ENGINE = HaMergeTree ORDER BY n;
        CREATE MATERIALIZED VIEW seeing ON CLUSTER default TO seen AS SELECT n FROM keyed WHERE NOT throwIf(n = 13);
        CREATE TABLE all_keyed ON CLUSTER default AS keyed ENGINE = Distributed(default, default, keyed, intDiv(n, 10));
        INSERT INTO all_keyed VALUES (1, 'first'), (11, 'first'), (12, 'first')""")
    advance_sequence(twos[0], 10)
    twos[0].sql("INSERT INTO all_keyed VALUES (1, 'second'), (11, 'second')")
    node.sql("INSERT INTO all_keyed VALUES (11, 'third')")
    with pytest.raises(TailraceError, match="throwIf"):
        node.sql("INSERT INTO all_keyed VALUES (2, 'refused'), (13, 'refused')")
    all_show(one, "SELECT * FROM keyed", [(1, "second")])
    all_show(twos, "SELECT * FROM keyed ORDER BY n", [(11, "third"), (12, "first")])

    # The view writes `seen` on its own shard too, in the same commit.
    node.sql(f"""
        TRUNCATE TABLE seen ON CLUSTER default;
        CREATE TABLE routed_in (n Int32) ENGINE = HaKafka SETTINGS kafka_topic_list = '{topic}',
            kafka_group_name = '{topic}', kafka_format = 'JSONEachRow', stream_flush_interval_ms = 50;
        CREATE MATERIALIZED VIEW routing TO all_keyed AS SELECT n FROM routed_in;
        CREATE MATERIALIZED VIEW staying TO seen AS SELECT -n AS n FROM routed_in""")
    cluster.send(topic, [3, 4, 12, 13, 14])
    all_show(one, "SELECT n FROM seen ORDER BY n", [(-14,), (-12,), (-4,), (-3,), (3,), (4,)])
    all_show(twos, "SELECT n FROM seen ORDER BY n", [(12,), (14,)])
    all_show(twos, "SELECT s FROM keyed ORDER BY n", [("third",), ("fed",), ("fed",)])
    all_show(one, "SELECT raw FROM system.dead_letters", [('{"n": 13}',)])

    twos[0].sql("ALTER TABLE seen ADD COLUMN more UInt8")
    with pytest.raises(
        Unavailable, match=r"nothing was written: .* other columns or keys on shard 2"
    ):
        node.sql("INSERT INTO all_keyed VALUES (5, 'refused'), (15, 'refused')")
    assert rows(node, "SELECT count() FROM all_keyed WHERE s = 'refused'") == [(0,)]


def test_it_shows_as_it_was_written(node):
    [(statement,)] = rows(node, "SHOW CREATE TABLE d")
    assert statement.endswith("ENGINE = Distributed('{cluster}', 'default', 'part', rand())")
    node.sql("CREATE TABLE copy AS d")
    assert rows(node, "SELECT engine FROM system.tables WHERE name = 'copy'") == [("Distributed",)]
    assert rows(node, "SELECT count() FROM copy") == [(12,)]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("DELETE FROM d WHERE 1", "takes only inserts"),
        (f"{OVER}part); INSERT INTO onward (n) VALUES (1)", "has no sharding key"),
        (f"{OVER}part, s); INSERT INTO onward (n) VALUES (1)", "must be an integer, not String"),
        (f"{OVER}d, n); INSERT INTO onward (n) VALUES (1)", "default.d stores no rows"),
        (
            f"{OVER}plain, n); CREATE MATERIALIZED VIEW v TO onward AS SELECT n FROM part",
            "no Ha. table",
        ),
        ("CREATE VIEW v AS SELECT * FROM d", "cannot be read here"),
        (
            "CREATE MATERIALIZED VIEW v TO plain AS SELECT n FROM d",
            "cannot follow the Distributed table",
        ),
        (
            "CREATE MATERIALIZED VIEW v ENGINE = Distributed(default, default, part) AS SELECT n FROM plain",
            "its own engine",
        ),
        (
            "CREATE TEMPORARY TABLE e (n UInt8) ENGINE = Distributed(default, default, part)",
            "temporary table cannot",
        ),
        ("SELECT count() FROM merge('^d$')", "a merge cannot read"),
        (
            "CREATE TABLE e AS part ENGINE = Distributed(other, default, part)",
            "cluster 'other' not found",
        ),
        ("CREATE TABLE e AS part ENGINE = Distributed(default, default, e)", "over itself"),
        (
            "CREATE TABLE e AS part ENGINE = Distributed(default, default)",
            "takes a cluster, a database",
        ),
        (
            "CREATE OR REPLACE TABLE e AS part ENGINE = Distributed(default, default, d); SELECT n FROM e",
            "itself a Distributed",
        ),
        (
            "CREATE OR REPLACE TABLE e AS part ENGINE = Distributed(default, default, plain); SELECT n FROM e",
            "shard 2 cannot read default.plain",
        ),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(node, statement, message):
    with pytest.raises(TailraceError, match=message):
        node.sql(statement)


@pytest.mark.parametrize("table", ["_tailrace, dead_letters_1", "system, disks"])
def test_it_reads_nothing_that_the_guard_forbids(node, table):
    node.sql(f"CREATE OR REPLACE TABLE e (n UInt8) ENGINE = Distributed(default, {table})")
    with pytest.raises(Denied):
        node.sql("SELECT count() FROM e")


def test_one_replica_a_shard_is_enough_and_none_is_an_error(cluster, node):
    a, b = cluster.nodes["2a"], cluster.nodes["2b"]
    alive = "SELECT shard_num, replica, is_local, is_active FROM system.clusters"
    assert rows(node, alive) == [(1, "a", 1, 1), (2, "a", 0, 1), (2, "b", 0, 1)]
    os.killpg(a.process.pid, signal.SIGSTOP)
    for _ in range(5):
        assert rows(node, "SELECT count() FROM d") == [(12,)]
    b.stop()
    all_show([node], alive, [(1, "a", 1, 1), (2, "a", 0, 0), (2, "b", 0, 0)])
    with pytest.raises(
        Unavailable, match=r"shard 2 has no live replica of default.part \(a: it is down; b"
    ):
        node.sql("SELECT count() FROM d")
    status = httpx.get(f"{node.url}/clusterStatus", trust_env=False).json()["clusterStatus"]
    assert {f"http://{host}": of["hostAlive"] for host, of in status.items()} == {
        node.url: True,
        a.url: False,
        b.url: False,
    }
    a.kill()
    for replica in "ab":
        retired = httpx.delete(f"{node.url}/api/v1/nodes/2/{replica}", timeout=60, trust_env=False)
        assert retired.status_code == 204
    eventually(lambda: rows(node, alive) == [(1, "a", 1, 1)])
    assert rows(node, "SELECT count() FROM d") == [(5,)]
