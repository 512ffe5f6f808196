import pytest

from tailrace.errors import NotFound, Rejected, TailraceError, Unsupported
from tailrace.warehouse.external import Control
from tailrace.warehouse.names import TableName

KAFKA = "CREATE TABLE k (id Int32) ENGINE = HaKafka SETTINGS kafka_topic_list = 'a', secret = 'pw'"
K = TableName("test", "k")


def test_the_ingestion_example_runs_as_written(sql, warehouse):
    sql(
        "CREATE DATABASE ops ON CLUSTER default;",
        """CREATE TABLE ops.usage_in ON CLUSTER default (`ts` Int64, `service` String)
           ENGINE = HaKafka('/tailrace/ops.usage_in/{shard}', '{replica}')
           SETTINGS kafka_topic_list = 'usage', kafka_row_delimiter = '\\n';""",
        """CREATE TABLE ops.usage ON CLUSTER '{cluster}' (`ts` Int64, `service` String)
           ENGINE = HaMergeTree('{shard}', '{replica}') PARTITION BY toDate(ts) ORDER BY service;""",
        """CREATE MATERIALIZED VIEW ops.usage_view ON CLUSTER default TO ops.usage
           AS SELECT ts, service FROM ops.usage_in;""",
    )
    catalog = warehouse.catalog
    [source] = catalog.kafka_tables
    [view] = catalog.views_from(source.name)
    assert (source.path, source.replica) == ("/tailrace/ops.usage_in/1", "r1")
    assert source.settings == {"kafka_topic_list": "usage", "kafka_row_delimiter": "\n"}
    assert catalog.table(view.target).path == "/ops/usage/1"
    assert warehouse.exists("usage", "ops")
    sql("DROP DATABASE ops ON CLUSTER default")
    assert warehouse.catalog.kafka_tables == []


@pytest.mark.parametrize(
    "rest",
    [
        "(id Int32) ENGINE = HaKafka() SETTINGS a = 1, b = 'x)'",
        "(id Int32, -- the key\n) ENGINE = HaKafka /* a /* nested */ note */ SETTINGS a=1, b='x)',;",
        "(id Int32) ENGINE = Kafka SETTINGS (\n a = 1, -- it's one\n b = 'x)',\n) COMMENT 'c'",
        "(id DEFAULT toInt32(1)) ENGINE = HaKafka('{shard}', '{replica}') SETTINGS(a=1, b='x)')",
    ],
)
def test_hakafka_is_accepted_as_people_write_it(sql, warehouse, rest):
    sql(f"CREATE TABLE k {rest}")
    table = warehouse.catalog.table(K)
    assert (table.path, table.settings) == ("/test/k/1", {"a": 1, "b": "x)"})
    assert [(column.name, column.type) for column in table.columns] == [("id", "Int32")]


def test_the_kafka_engines_arguments_are_settings(sql, warehouse):
    sql("CREATE TABLE k (id Int32) ENGINE = Kafka('b:1', 't', 'g', 'CSV') SETTINGS a = 1")
    assert list(warehouse.catalog.table(K).settings.items()) == [
        ("kafka_broker_list", "b:1"),
        ("kafka_topic_list", "t"),
        ("kafka_group_name", "g"),
        ("kafka_format", "CSV"),
        ("a", 1),
    ]


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("CREATE TABLE k (id Int32) ENGINE = HaKafka SETTINGS invalid = 1", "not a setting"),
        ("CREATE TABLE k (id Int32) ENGINE = HaKafka SETTINGS a = 1, a = 2", "given twice"),
        ("CREATE TABLE k (id Int32) ENGINE = HaKafka ORDER BY id", "stores nothing"),
        ("CREATE TABLE k (id Nope) ENGINE = HaKafka", "Nope"),
        ("CREATE TABLE k (id Int32) ENGINE = HaKafka('/{shrd}', 'r')", "did you mean shard"),
        ("CREATE TABLE k (id Int32) ENGINE = HaMergeTree('/p') ORDER BY id", "or neither"),
        ("CREATE TABLE k (id Int32) ENGINE = HaMergTree ORDER BY id", "did you mean HaMergeTree"),
        ("CREATE TABLE k ON CLUSTER other (id Int32) ENGINE = Memory", "is called default"),
        ("CREATE TEMPORARY TABLE k (id Int32) ENGINE = Kafka", "temporary table cannot"),
        ("CREATE MATERIALIZED VIEW v ENGINE = Kafka AS SELECT * FROM system.one", "own engine"),
        ("DROP DATABASE default", "must stay"),
    ],
)
def test_a_refused_definition_leaves_nothing(sql, warehouse, statement, reason):
    with pytest.raises((Rejected, Unsupported), match=reason):
        sql(statement)
    assert warehouse.catalog.tables == {}


def test_definitions_are_shown_as_written_with_secrets_masked(sql, warehouse):
    unique = (
        "ENGINE = HaUniqueMergeTree('/u/{shard}', '{replica}', ver) PARTITION BY ver % 2"
        " ORDER BY (ver, id) UNIQUE KEY id"
        " SETTINGS index_granularity = 8192, partition_level_unique_keys = 0"
    )
    sql(
        KAFKA,
        f"CREATE TABLE u (id Int32, ver UInt64) {unique}",
        "CREATE MATERIALIZED VIEW v TO u AS SELECT id, _offset AS ver FROM k",
        "ALTER TABLE k ADD COLUMN s String COMMENT 'later'",
    )
    assert sql.create_statement("k") == (
        "CREATE TABLE db.k ( `id` Int32, `s` String COMMENT 'later' ) ENGINE = HaKafka"
        " SETTINGS kafka_topic_list = 'a', secret = '[HIDDEN]'"
    )
    assert (
        sql.create_statement("TABLE u")
        == f"CREATE TABLE db.u ( `id` Int32, `ver` UInt64 ) {unique}"
    )
    assert sql.create_statement("VIEW test.v") == (
        "CREATE MATERIALIZED VIEW db.v TO db.u AS SELECT id, _offset AS ver FROM db.k"
    )
    assert sql("SHOW FULL TABLES") == [
        ("k", "HaKafka"),
        ("u", "HaUniqueMergeTree"),
        ("v", "MaterializedView"),
    ]
    assert sql("SHOW TABLES FROM test NOT LIKE 'u' LIMIT 1") == [("k",)]
    assert sql("DESC k") == [("id", "Int32", *[""] * 5), ("s", "String", "", "", "later", "", "")]
    assert [row[0] for row in sql("DESCRIBE TABLE u")] == ["id", "ver"]
    assert [row[0] for row in sql("SHOW COLUMNS FROM u")] == ["id", "ver"]
    assert sql("SELECT name FROM system.columns WHERE table = 'k'") == [("id",), ("s",)]
    assert (sql("EXISTS k"), sql("EXISTS TABLE nope")) == ([(1,)], [(0,)])
    listings = ("system.tables", "system.columns", "system.databases", "information_schema.tables")
    for listing in (*listings, "INFORMATION_SCHEMA.COLUMNS", "information_schema.views"):
        text = sql.text(f"SELECT * FROM {listing} FORMAT TSVRaw")
        assert [
            word for word in ("'pw'", "_tailrace", str(warehouse.store.path)) if word in text
        ] == [], listing


def test_alter_validates_first_and_an_invalid_change_alters_nothing(sql, warehouse):
    sql(KAFKA, "ALTER TABLE k MODIFY SETTING a = 1, b = 'x'", "ALTER TABLE k RESET SETTING secret")
    before = warehouse.catalog.table(K)
    assert before.settings == {"kafka_topic_list": "a", "a": 1, "b": "x"}
    for change in (
        "ADD COLUMN s String, MODIFY SETTING invalid = 1",
        "DROP COLUMN nope, MODIFY SETTING a = 2",
        "DROP COLUMN _topic",
    ):
        with pytest.raises(Rejected):
            sql(f"ALTER TABLE k {change}")
    assert warehouse.catalog.table(K) == before


def test_ingestion_is_held_around_each_change(sql, consumption):
    calls = consumption.calls
    sql("CREATE TABLE t (id Int32) ENGINE = HaMergeTree ORDER BY id")
    for statement in (
        "ALTER TABLE t ADD COLUMN s String",
        "TRUNCATE t",
        "RENAME TABLE t TO u",
        "DROP TABLE u",
    ):
        calls.clear()
        sql(statement)
        assert calls == ["hold", "resume"], statement


def test_an_id_survives_a_rename_but_not_a_replacement(sql, warehouse):
    sql(KAFKA)
    first = warehouse.catalog.table(K)
    sql(KAFKA.replace("TABLE", "TABLE IF NOT EXISTS"), "RENAME TABLE k TO j", KAFKA)
    assert warehouse.catalog.table(TableName("test", "j")).id == first.id
    second = warehouse.catalog.table(K)
    sql(
        KAFKA.replace("CREATE", "CREATE OR REPLACE").replace("'a'", "'b'"),
        "DETACH TABLE k",
        "ATTACH TABLE k",
    )
    third = warehouse.catalog.table(K)
    assert len({first.id, second.id, third.id}) == 3
    assert third.settings["kafka_topic_list"] == "b"
    with pytest.raises(Rejected, match="already exists"):
        sql(KAFKA)


def test_the_other_ha_engines_are_their_merge_trees(sql):
    sql(
        "CREATE TABLE t (k Int8, a Int8, b Int8) ENGINE = HaReplacingMergeTree('/r', 'r', a) ORDER BY k",
        "CREATE TABLE s AS t ENGINE = HaSummingMergeTree('/s/{shard}', '{replica}', (a))",
        "CREATE TABLE copy AS s",
        "CREATE MATERIALIZED VIEW sums TO s AS SELECT * FROM t",
        "CREATE MATERIALIZED VIEW peaks ENGINE = HaAggregatingMergeTree('/a', 'r') ORDER BY k"
        " AS SELECT k, maxState(b) AS b FROM s GROUP BY k",
        "INSERT INTO t VALUES (1, 3, 5)",
        "INSERT INTO t VALUES (1, 2, 5)",
    )
    assert sql("SELECT * FROM t FINAL") == [(1, 3, 5)]
    assert sql("SELECT * FROM s FINAL") == [(1, 5, 5)]
    assert sql("SELECT maxMerge(b) FROM peaks") == [(5,)]
    assert "ENGINE = HaSummingMergeTree(a) ORDER BY k" in sql.create_statement("copy")
    assert "HaAggregatingMergeTree('/a', 'r')" in sql.create_statement("peaks")


def test_a_views_query_can_be_modified(sql, warehouse):
    sql(
        "CREATE TABLE u (id Int32) ENGINE = HaUniqueMergeTree UNIQUE KEY id",
        "CREATE TABLE t (id Int32) ENGINE = Memory",
        "CREATE MATERIALIZED VIEW v TO t AS SELECT id FROM u",
        "ALTER TABLE v MODIFY QUERY SELECT id + 1 AS id FROM u",
        "INSERT INTO u (id, _delete_flag_) VALUES (1, 0), (5, 1)",
        "CREATE VIEW w AS SELECT 1 AS id",
        "CREATE OR REPLACE VIEW w AS SELECT id FROM u WHERE id > {least:Int32}",
    )
    assert sql("SELECT * FROM t") == [(2,)]
    assert sql("SELECT * FROM w(least = 0)") == [(1,)]
    assert sql.create_statement("v").endswith("AS SELECT id + 1 AS id FROM db.u")


def test_what_would_break_a_view_is_refused(sql):
    sql(
        KAFKA,
        "CREATE TABLE t (id Int32) ENGINE = HaMergeTree ORDER BY id",
        "CREATE TABLE gone (id Int32) ENGINE = Memory",
        "CREATE MATERIALIZED VIEW v TO t AS SELECT id FROM k",
        "CREATE MATERIALIZED VIEW w TO gone AS SELECT id FROM t",
    )
    for statement, reason in {
        "RENAME TABLE k TO j": "view test.v uses test.k",
        "CREATE OR REPLACE TABLE gone (id Int32) ENGINE = HaUniqueMergeTree UNIQUE KEY id": "drop test.w first",
        "CREATE MATERIALIZED VIEW back TO t AS SELECT id FROM gone": "without end",
        "CREATE MATERIALIZED VIEW unwelcome TO t AS SELECT id FROM k": "unwelcome",
        "CREATE MATERIALIZED VIEW out TO k AS SELECT id FROM gone": "cannot write to it",
        "CREATE VIEW plain AS SELECT id FROM k": "has no stored rows",
        "DELETE FROM k WHERE 1": "stores no rows",
    }.items():
        with pytest.raises((Rejected, Unsupported), match=reason):
            sql(statement)
    assert sql("SHOW TABLES") == [("gone",), ("k",), ("t",), ("v",), ("w",)]


def test_a_select_peeks_with_virtual_columns_outside_the_asterisk(sql, consumption):
    sql(KAFKA)
    calls = consumption.calls
    calls.clear()
    assert sql.text("SELECT * FROM k LIMIT 2 FORMAT CSVWithNames") == '"id"\n0\n1\n'
    assert sql("SELECT test.k.id, _topic, _offset FROM test.k WHERE id = 4 LIMIT 1") == [
        (4, "topic", 14)
    ]
    assert sql("SELECT count() FROM k LIMIT 1") == [(5,)]
    assert calls == [("peek", 2), ("peek", None), ("peek", None)]


def test_controls_reach_ingestion(sql, consumption):
    sql(KAFKA)
    for statement, control in {
        "system stop consume k;": Control("stop", K),
        "SYSTEM START CONSUME ON CLUSTER default `test`.k": Control("start", K),
        "SYSTEM RESTART CONSUME k ON CLUSTER default": Control("restart", K),
        "SYSTEM RESET CONSUME OFFSET k TO latest": Control("reset", K, "latest"),
        "SYSTEM RESET CONSUME OFFSET k TO TIMESTAMP '1970-01-01 00:00:01.5'": Control(
            "reset", K, 1500
        ),
        "SYSTEM REPLAY DEAD LETTERS q": Control("replay", TableName("test", "q")),
    }.items():
        sql(statement)
        assert consumption.calls[-1] == control
    assert sql("SYSTEM SYNC REPLICA k") == []
    with pytest.raises(NotFound, match=r"did you mean test\.k"):
        sql("SYSTEM STOP CONSUME kk")
    with pytest.raises(Rejected, match="TO EARLIEST"):
        sql("SYSTEM RESET CONSUME OFFSET k")


def test_two_tables_of_a_node_cannot_share_a_path(sql):
    sql("CREATE TABLE a (n Int8) ENGINE = HaMergeTree('/shared/{shard}', '{replica}') ORDER BY n")
    with pytest.raises(Rejected, match=r"test\.a already has the path /shared/1"):
        sql("CREATE TABLE b (n Int8) ENGINE = HaUniqueMergeTree('/shared/1', 'r') UNIQUE KEY n")
    scoped = "CREATE TABLE c (n Int8) ENGINE = HaMergeTree('{shard}', '{replica}') ORDER BY n"
    sql(scoped, "RENAME TABLE c TO d", scoped)
    assert sql("SHOW TABLES") == [("a",), ("c",), ("d",)]


def test_a_rename_that_fails_half_way_is_undone(sql):
    for name in "abc":
        sql(f"CREATE TABLE {name} ENGINE = Log AS SELECT '{name}' AS was")
    for statement in ("RENAME TABLE a TO x, b TO a, x TO c", "EXCHANGE TABLES a AND b, c AND x"):
        with pytest.raises(TailraceError):
            sql(statement)
        assert sql("SELECT _table, was FROM merge('^[abcx]$') ORDER BY 1") == [
            (n, n) for n in "abc"
        ]
    sql("RENAME TABLE a TO x, b TO a, x TO b")
    assert sql("SELECT was FROM a") == [("b",)]


def test_a_kafka_table_takes_a_copy_of_a_named_collection(sql, warehouse):
    sql("""CREATE NAMED COLLECTION east AS kafka_broker_list = 'a:1,b:2' NOT OVERRIDABLE,
        secret = 'pw', kafka_format = 'CSV' OVERRIDABLE, kafka_num_consumers = 2;""")
    sql("CREATE NAMED COLLECTION IF NOT EXISTS east AS a = 1")
    create = "CREATE TABLE k (id Int32) ENGINE = Kafka({}) SETTINGS kafka_topic_list = 't'"
    refused = {
        "CREATE NAMED COLLECTION east AS a = 1": "already exists",
        "CREATE NAMED COLLECTION west": "write CREATE NAMED COLLECTION name AS",
        "CREATE NAMED COLLECTION west AS a = [1]": "strings and numbers",
        "DROP NAMED COLLECTION west": "no named collection west",
        create.format("eats"): "no named collection eats",
        create.format("east, kafka_broker_list = 'c:3'"): "is NOT OVERRIDABLE",
        create.format("east, 'TSV'"): "takes only setting = ",
    }
    for statement, reason in refused.items():
        with pytest.raises(TailraceError, match=reason):
            sql(statement)
    sql(create.format("east, kafka_format = 'TSV'"))
    sql("DROP NAMED COLLECTION east")
    assert warehouse.catalog.tables[K].settings == {
        "kafka_broker_list": "a:1,b:2",
        "secret": "pw",
        "kafka_format": "TSV",
        "kafka_num_consumers": 2,
        "kafka_topic_list": "t",
    }
