"""Every kind of write to a replicated table, on two real replicas."""

import httpx
import pytest

from tailrace.errors import TailraceError, Unavailable
from tailrace.log import Partition
from tests.support import traps
from tests.support.replicas import advance_sequence, all_show, column, pipeline, rows, together
from tests.support.waiting import DEADLINE, eventually, eventually_equal


def test_writes_on_either_replica_reach_both_in_one_order(pair):
    a, b = pair
    a.sql(
        "CREATE TABLE writes ON CLUSTER default (k Int32, v Int32) ENGINE = HaMergeTree PARTITION BY k % 2 ORDER BY k"
    )
    everything = "SELECT * FROM writes ORDER BY k"
    a.sql("INSERT INTO writes VALUES (1, 10), (2, 20)")
    assert rows(a, everything) == [(1, 10), (2, 20)]
    b.sql("INSERT INTO writes SELECT 3, 30")
    a.sql("ALTER TABLE writes UPDATE v = v + 1 WHERE k > 1")
    b.sql("UPDATE writes SET v = v * 2 WHERE k = 3")
    b.sql("DELETE FROM writes WHERE k = 1")
    a.sql("ALTER TABLE writes ADD COLUMN w String DEFAULT 'old'")
    b.sql("INSERT INTO writes VALUES (4, 40, 'new')")
    all_show(pair, everything, [(2, 21, "old"), (3, 62, "old"), (4, 40, "new")])
    a.sql("ALTER TABLE writes DROP PARTITION 0")
    all_show(pair, everything, [(3, 62, "old")])
    b.sql("TRUNCATE TABLE writes")
    a.sql("INSERT INTO writes VALUES (5, 50, '')")
    b.sql("SYSTEM SYNC REPLICA writes")
    assert rows(b, everything) == [(5, 50, "")]
    status = "SELECT is_readonly, absolute_delay, total_replicas, active_replicas FROM system.replicas WHERE table = 'writes'"
    all_show(pair, status, [(0, 0, 2, 2)])


@pytest.mark.parametrize("version", ["", ", v"])
def test_unique_tables_and_the_views_below_them_agree(pair, version):
    a, b = pair
    name = f"keyed{len(version)}"
    a.sql(f"""
        CREATE TABLE {name} ON CLUSTER default (k Int32, v UInt32) ENGINE = HaUniqueMergeTree('{{shard}}', '{{replica}}'{version}) ORDER BY k UNIQUE KEY k;
        CREATE TABLE {name}_seen ON CLUSTER default (k Int32) ENGINE = HaMergeTree ORDER BY k;
        CREATE MATERIALIZED VIEW {name}_view ON CLUSTER default TO {name}_seen AS SELECT k FROM {name};
        INSERT INTO {name} VALUES (1, 1), (2, 5), (3, 1)""")
    b.sql(f"INSERT INTO {name} VALUES (1, 2); DELETE FROM {name} WHERE k > 1")
    a.sql(f"INSERT INTO {name} VALUES (2, 3)")
    all_show(pair, f"SELECT * FROM {name} ORDER BY k", [(1, 2), (2, 3)])
    all_show(pair, f"SELECT k FROM {name}_seen ORDER BY k", [(1,), (1,), (2,), (2,), (3,)])


def test_the_later_write_to_a_unique_table_wins_though_its_nodes_clock_is_behind(shard, pair):
    a, b = pair
    topic, tables = shard.topic(), {"late": "", "late_v": ", v"}
    for table, version in tables.items():
        a.sql(f"""CREATE TABLE {table} ON CLUSTER default (k Int8, s String, v UInt8 DEFAULT 1)
            ENGINE = HaUniqueMergeTree('{{shard}}', '{{replica}}'{version}) ORDER BY k UNIQUE KEY k""")
        b.sql(f"""CREATE TABLE {table}_in (n Int8) ENGINE = HaKafka SETTINGS kafka_topic_list = '{topic}',
            kafka_group_name = '{topic}{table}', kafka_format = 'JSONEachRow', stream_flush_interval_ms = 50;
            CREATE MATERIALIZED VIEW {table}_load TO {table} AS SELECT n AS k, 'fed' AS s FROM {table}_in""")
    advance_sequence(a, 30)
    for table in tables:
        insert = f"INSERT INTO {table} (k, s)"
        a.sql(f"{insert} SELECT number + 1, 'a' FROM numbers(5); DELETE FROM {table} WHERE k = 2")
        b.sql(f"{insert} VALUES (1, 'b'), (2, 'b'), (4, 'b'); DELETE FROM {table} WHERE k = 3")
        a.sql(f"{insert} VALUES (4, 'a')")
    shard.send(topic, [5])
    for table in tables:
        expected = [(1, "b"), (2, "b"), (4, "a"), (5, "fed")]
        all_show(pair, f"SELECT k, s FROM {table} ORDER BY k", expected)


@pytest.mark.soak
def test_alters_among_blocks_and_inserts_lose_and_double_nothing(shard, pair):
    a, b = pair
    topic = shard.topic(2)
    a.sql(pipeline("busy", topic, "kafka_num_consumers = 2, kafka_partition_num = 0"))

    def produce():
        for start in range(0, 2000, 100):
            shard.send(topic, range(start, start + 100))

    def insert():
        for n in range(2000, 2010):
            eventually(lambda n=n: _works(b, f"INSERT INTO busy (n) VALUES ({n})"))

    def alter():
        a.sql("ALTER TABLE busy ADD COLUMN twice UInt64 DEFAULT 2 * n")
        b.sql(
            "ALTER TABLE busy ON CLUSTER default MODIFY COLUMN twice String DEFAULT toString(2 * n)"
        )
        a.sql("ALTER TABLE busy RENAME COLUMN twice TO double")

    together(produce, insert, alter)
    all_show(pair, "SELECT n, double FROM busy ORDER BY n", [(n, str(2 * n)) for n in range(2010)])


def _works(node, statement):
    try:
        node.sql(statement)
    except TailraceError as error:
        if "nothing was written" not in str(error):
            raise
        return False
    return True


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("ALTER TABLE firm DELETE WHERE rand() > 5", r"rand\(\) may differ"),
        ("DELETE FROM firm WHERE k IN (SELECT 1)", "a subquery may differ"),
        ("DELETE FROM firm WHERE _part = 'all_1_1_0'", "_part may differ"),
        ("ALTER TABLE firm ADD COLUMN t DateTime DEFAULT now()", r"now\(\) may differ"),
        ("ALTER TABLE firm DETACH PARTITION 1", "parts of its own"),
        ("ALTER TABLE firm DROP PART 'all_1_1_0'", "parts of its own"),
        ("ALTER TABLE firm UPDATE s = toString(toUInt8(s) + 1) WHERE 1", "Cannot parse"),
        ("ALTER TABLE firm MODIFY COLUMN s UInt8", "Cannot parse"),
        ("SYSTEM RESTORE REPLICA firm", "needs no restoring"),
        ("DETACH TABLE firm", "cannot be detached"),
        ("CREATE TABLE full ENGINE = HaMergeTree ORDER BY k AS SELECT 1 AS k", "cannot be filled"),
        (
            "CREATE TABLE twin (k Int8) ENGINE = HaMergeTree('/firm', 'x') ORDER BY k",
            "already has the path",
        ),
        (
            "CREATE MATERIALIZED VIEW own ENGINE = HaMergeTree ORDER BY k AS SELECT k FROM firm",
            "no replicas",
        ),
    ],
)
def test_what_could_set_replicas_apart_is_refused(pair, statement, cause):
    a, _ = pair
    if not column(a, "SELECT name FROM system.tables WHERE name = 'firm'"):
        a.sql("""CREATE TABLE firm ON CLUSTER default (k Int8, s String) ENGINE = HaMergeTree('/firm', '{replica}') PARTITION BY k ORDER BY k;
            INSERT INTO firm VALUES (1, '1'), (2, 'two')""")
    with pytest.raises(TailraceError, match=cause):
        a.sql(statement)
    all_show(pair, "SELECT * FROM firm ORDER BY k", [(1, "1"), (2, "two")])


@pytest.mark.parametrize(
    "engine", ["HaMergeTree ORDER BY n", "HaUniqueMergeTree ORDER BY n UNIQUE KEY n"]
)
def test_rows_exported_as_native_are_imported_on_every_replica(pair, unique, engine):
    a, b = pair
    name = unique()
    create = f"""CREATE TABLE {name} ON CLUSTER default
        (n UInt32, tags Array(LowCardinality(String)), price Nullable(Decimal(9, 2)), at DateTime64(3),
        twice UInt64 MATERIALIZED n * 2) ENGINE = {engine}"""
    a.sql(f"""{create};
        INSERT INTO {name} SELECT number, [toString(number % 3)], nullIf(number, 1) / 4, number FROM numbers(100000);
        DELETE FROM {name} WHERE n = 7""")
    summary = f"SELECT count(), sum(cityHash64(toString(tuple(*)))), sum(twice) FROM {name}"
    before = rows(a, summary)
    assert before[0][0] == 99_999
    with httpx.Client(timeout=DEADLINE, trust_env=False) as client:
        exported = client.post(a.clickhouse_url, content=f"SELECT * FROM {name} FORMAT Native")
        a.sql(f"DROP TABLE {name} ON CLUSTER default; {create}")
        insert = {"query": f"INSERT INTO {name} FORMAT Native"}
        client.post(b.clickhouse_url, params=insert, content=exported.content).raise_for_status()
    all_show(pair, summary, before)


def test_a_path_starts_empty_once_every_replica_has_dropped_it(shard, pair):
    a, b = pair
    create = "CREATE TABLE {} (k Int8) ENGINE = HaMergeTree('/reused', '{{replica}}') ORDER BY k"
    a.sql(
        create.format("here") + "; INSERT INTO here VALUES (1); ALTER TABLE here ADD COLUMN v Int8"
    )
    b.sql(create.format("there").replace("k Int8", "k Int8, v Int8"))
    all_show([b], "SELECT * FROM there", [(1, 0)])
    b.sql("ALTER TABLE there UPDATE v = 7 WHERE 1")
    assert rows(a, "SELECT * FROM here") == [(1, 7)]
    [topic] = column(a, "SELECT topic FROM system.replicas WHERE table = 'here'")
    a.sql("DROP TABLE here")
    b.sql("DROP TABLE there")
    assert shard.log.topic(topic) is None
    a.sql(create.format("here ON CLUSTER default") + "; INSERT INTO here VALUES (2)")
    all_show(pair, "SELECT * FROM here", [(2,)])


def test_a_replica_that_missed_what_the_topic_has_lost_copies_a_snapshot(shard, pair):
    a, b = pair
    a.sql("""CREATE TABLE deep ON CLUSTER default (k UInt64, s String) ENGINE = HaMergeTree ORDER BY k;
        INSERT INTO deep VALUES (0, 'gone later')""")
    all_show(pair, "SELECT count() FROM deep", [(1,)])
    assert b.stop() == 0
    a.sql("""INSERT INTO deep SELECT number + 1, randomString(100) FROM numbers(30000);
        DELETE FROM deep WHERE k = 0;
        ALTER TABLE deep ADD COLUMN v UInt8 DEFAULT 1;
        ALTER TABLE deep UPDATE v = v + 1 WHERE 1""")
    topic = Partition(*column(a, "SELECT topic FROM system.replicas WHERE table = 'deep'"), 0)
    shard.log.purge(shard.log.ends([topic]))
    # Commands go on while it copies, and it runs them on the copy afterwards.
    with traps.holding(b, "after seal"):
        b.start()
        eventually(lambda: traps.has_sprung(b, "after seal"))
        a.sql("""INSERT INTO deep VALUES (30002, '', 0); DELETE FROM deep WHERE k > 30000;
            INSERT INTO deep VALUES (30001, '', 1)""")
        with pytest.raises(TailraceError, match="throwIf"):
            a.sql("DELETE FROM deep WHERE throwIf(k = 30001) OR k = 5")
        a.sql("ALTER TABLE deep UPDATE v = v + 1 WHERE k > 30000")
    summary = "SELECT count(), min(k), sum(v), sum(cityHash64(s)) FROM deep"
    assert rows(a, summary)[0][:3] == (30001, 1, 60002)
    all_show([b], summary, rows(a, summary))
    assert b.log.count("deep was copied from another replica") == 1
    assert "changed meanwhile" not in b.log


@pytest.mark.soak
def test_with_no_snapshot_to_copy_a_replica_waits_to_be_restored_and_landed_blocks_are_purged(
    shard, pair
):
    a, b = pair
    create = "CREATE TABLE orphan (k Int8) ENGINE = HaMergeTree ORDER BY k"
    a.sql(f"{create}; INSERT INTO orphan VALUES (1)")
    topic = Partition(*column(a, "SELECT topic FROM system.replicas WHERE table = 'orphan'"), 0)
    shard.log.purge(shard.log.ends([topic]))
    assert a.stop() == 0
    b.sql(create)
    state = "SELECT is_readonly, last_exception LIKE '%SYSTEM RESTORE REPLICA%' FROM system.replicas WHERE table = 'orphan'"
    all_show([b], state, [(1, 1)])
    with pytest.raises(Unavailable, match=r"replica of default\.orphan is not up to date"):
        b.sql("SELECT count() FROM orphan")
    b.sql("SYSTEM RESTORE REPLICA orphan; INSERT INTO orphan VALUES (2)")
    a.settings["cluster.replication.retention.ms"] = 1000
    a.start()
    all_show(pair, "SELECT k FROM orphan", [(2,)])
    eventually_equal(lambda: shard.log.starts([topic]), shard.log.ends([topic]))


@pytest.mark.soak
def test_a_replica_with_a_damaged_part_copies_the_table_again(pair):
    a, b = pair
    a.sql("CREATE TABLE hurt ON CLUSTER default (n Int64) ENGINE = HaMergeTree ORDER BY n")
    a.sql("INSERT INTO hurt SELECT number FROM numbers(1000)")
    all_show(pair, "SELECT count() FROM hurt", [(1000,)])
    b.sql("""CREATE MATERIALIZED VIEW sizes REFRESH EVERY 1 YEAR APPEND ENGINE = MergeTree ORDER BY n
        AS SELECT count() AS n FROM hurt; SYSTEM WAIT VIEW sizes""")
    assert column(b, "SELECT n FROM sizes") == [1000]
    (part,) = column(b, "SELECT name FROM system.parts WHERE table = 'hurt' AND active")
    (id,) = column(b, "SELECT toString(uuid) FROM system.tables WHERE name = 'hurt'")
    assert b.stop() == 0
    next(b.data_dir.glob(f"warehouse/store/*/{id}/{part}/data.bin")).write_bytes(b"cut")
    all_show([b.start()], "SELECT count(), sum(n) FROM hurt", [(1000, 499_500)])
    all_show([b], "SELECT n FROM sizes", [(1000,), (1000,)])
