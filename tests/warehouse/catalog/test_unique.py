import random

import pytest

from tailrace.errors import Rejected, Unsupported
from tailrace.warehouse.session import Request

PLAIN = "ENGINE = HaUniqueMergeTree('{shard}', '{replica}')"
VERSIONED = "ENGINE = HaUniqueMergeTree('{shard}', '{replica}', ver)"
TABLE_WIDE = "SETTINGS partition_level_unique_keys = 0"


def test_every_way_of_reading_sees_one_row_a_key(sql):
    sql(
        f"CREATE TABLE t (k Int32, v String) {PLAIN} ORDER BY v UNIQUE KEY k",
        "SYSTEM STOP MERGES t",
        "INSERT INTO t VALUES (1, 'old'), (2, 'x'), (2, 'kept')",
        "INSERT INTO t VALUES (1, 'new')",
        "CREATE VIEW plain AS SELECT * FROM t",
        "CREATE TABLE merged (k Int32, v String) ENGINE = Merge(test, '^t$')",
        "CREATE DICTIONARY d (k Int32, v String) PRIMARY KEY k"
        " SOURCE(CLICKHOUSE(TABLE t)) LAYOUT(COMPLEX_KEY_HASHED()) LIFETIME(0)",
    )
    for source in (
        "t",
        "test.t FINAL",
        "plain",
        "merged",
        "merge('^t$')",
        "d",
        "(FROM t SELECT *)",
    ):
        assert sql(f"SELECT * FROM {source} ORDER BY k") == [(1, "new"), (2, "kept")], source
    assert sql("SELECT count() FROM t") == [(2,)]
    assert sql("SELECT k FROM t PREWHERE v = 'old'") == []
    assert sql("SELECT (1, 'old') IN t, (1, 'new') IN test.t") == [(0, 1)]
    assert sql("SELECT v FROM numbers(2) n JOIN t ON n.number = toUInt64(t.k)") == [("new",)]
    assert sql("WITH t AS (SELECT v FROM t WHERE k = 1) SELECT * FROM t") == [("new",)]
    assert sql("SELECT count() FROM {t:Identifier}", parameters={"t": "t"}) == [(2,)]


@pytest.mark.parametrize(
    ("scope", "rows"), [("", [(1, 1, "c"), (1, 2, "b")]), (TABLE_WIDE, [(1, 1, "c")])]
)
def test_keys_are_unique_in_a_partition_or_in_the_table(sql, scope, rows):
    sql(
        f"CREATE TABLE t (k Int32, p Int32, v String) {PLAIN} PARTITION BY p UNIQUE KEY k {scope}",
        "INSERT INTO t VALUES (1, 1, 'a'), (1, 2, 'b'), (1, 1, 'c')",
    )
    assert sql("SELECT * FROM t ORDER BY p") == rows
    assert sql("SELECT * FROM t WHERE p = 2") == rows[1:]
    pruning = "SETTINGS do_not_merge_across_partitions_select_final = 1"
    sql("CREATE VIEW w AS SELECT * FROM t")
    assert sql(f"SELECT * FROM w WHERE p = 2 {pruning}") == rows[1:]


def test_the_flag_deletes_in_an_insert_and_in_a_view(sql):
    sql(
        f"CREATE TABLE t (k Int32, v String) {PLAIN} UNIQUE KEY k",
        "CREATE TABLE changes (k Int32, op String) ENGINE = Null",
        "CREATE MATERIALIZED VIEW load TO t AS SELECT k, op = 'd' AS _delete_flag_ FROM changes",
        "INSERT INTO t SELECT number, 'v' FROM numbers(6)",
        "INSERT INTO t (k, _delete_flag_) VALUES (0, 256)",
        'INSERT INTO t FORMAT JSONEachRow {"k": 1, "_delete_flag_": 1}',
        "INSERT INTO t SELECT 2, '', 1 AS _delete_flag_",
        "INSERT INTO changes VALUES (3, 'd')",
        "ALTER TABLE t DELETE WHERE k = 4",
    )
    assert sql("SELECT * FROM t") == [(5, "v")]


def test_a_view_from_a_unique_table_sees_deletes_only_by_their_flag(sql):
    sql(
        f"CREATE TABLE t (k Int32, v Int32) {PLAIN} UNIQUE KEY k",
        f"CREATE TABLE mirror (k Int32, v Int32) {PLAIN} UNIQUE KEY k",
        "CREATE MATERIALIZED VIEW log ENGINE = Memory AS SELECT * FROM t",
        "CREATE MATERIALIZED VIEW copy TO mirror AS SELECT k, v, _delete_flag_ FROM t",
        "INSERT INTO t VALUES (1, 10), (2, 20)",
        "DELETE FROM t WHERE v = 10",
    )
    assert sql("SELECT * FROM log ORDER BY k") == [(1, 10), (2, 20)]
    assert sql("SELECT * FROM mirror") == [(2, 20)]


@pytest.mark.parametrize(
    ("type", "low", "high"),
    [
        ("UInt64", "1", "18446744073709551615"),
        ("Int64", "-5", "3"),
        ("DateTime", "'2020-01-01 00:00:00'", "'2021-01-01 00:00:00'"),
        ("DateTime64(3)", "'2020-01-01 00:00:00.001'", "'2020-01-01 00:00:00.002'"),
    ],
)
def test_an_equal_or_higher_version_wins(sql, type, low, high):
    sql(
        f"CREATE TABLE t (k Int32, ver {type}, v String) {VERSIONED} UNIQUE KEY k",
        f"INSERT INTO t VALUES (1, {high}, 'first'), (1, {high}, 'equal'), (1, {low}, 'lower')",
    )
    assert sql("SELECT v FROM t") == [("equal",)]


def applied(model, key, version, value, deletes):
    """The rules, one write at a time. A tombstone is a row whose value is None."""
    if deletes and version == 0:
        model.pop(key, None)
    elif version >= model.get(key, (0,))[0]:
        model[key] = (version, None if deletes else value)


@pytest.mark.parametrize(
    ("seed", "engine", "scope"),
    [(1, VERSIONED, ""), (2, VERSIONED, TABLE_WIDE), (3, PLAIN, ""), (4, PLAIN, TABLE_WIDE)],
)
def test_random_writes_follow_the_rules_of_versions_and_deletes(sql, seed, engine, scope):
    sql(
        f"CREATE TABLE t (k Int32, p Int32, ver UInt8, v Int32) {engine}"
        f" PARTITION BY p UNIQUE KEY k {scope}",
        "CREATE TABLE feed (k Int32, p Int32, ver UInt8, v Int32, _delete_flag_ UInt8) ENGINE=Null",
        "CREATE MATERIALIZED VIEW load TO t AS SELECT * FROM feed",
    )
    pick, model = random.Random(seed).randrange, {}
    for step in range(12):
        rows = [(pick(12), pick(2), pick(4), pick(1000), int(pick(3) == 0)) for _ in range(20)]
        if engine == PLAIN:
            rows = [(k, p, 0, *rest) for k, p, _, *rest in rows]
        target = "feed" if step % 2 else "t (k, p, ver, v, _delete_flag_)"
        sql(f"INSERT INTO {target} VALUES {', '.join(map(str, rows))}")
        for k, p, version, value, deletes in rows:
            applied(model, (k, 0 if scope else p), version, value, deletes)
        if step % 4 == 2:
            sql("DELETE FROM t WHERE v % 2 = 0", "OPTIMIZE TABLE t FINAL")
            model = {key: row for key, row in model.items() if row[1] is None or row[1] % 2}
        expected = sorted((k, *row) for (k, _), row in model.items() if row[1] is not None)
        assert sorted(sql("SELECT k, ver, v FROM t")) == expected


def test_a_long_insert_keeps_the_order_of_its_rows(sql):
    sql(f"CREATE TABLE t (k Int32, ver UInt8, v Int32) {VERSIONED} UNIQUE KEY k")
    rows = [b"1,9,0,0\n", b"1,0,0,1\n", *(b"2,1,%d,0\n" % n for n in range(3000)), b"1,1,7,0\n"]
    small_blocks = {"max_insert_block_size": 500, "min_insert_block_size_rows": 500}
    request = Request(data=rows, settings=small_blocks)
    sql.execute("INSERT INTO t (k, ver, v, _delete_flag_) FORMAT CSV", request)
    assert sql("SELECT * FROM t ORDER BY k") == [(1, 1, 7), (2, 1, 2999)]


def test_a_versioned_table_keeps_working_through_alter_and_rename(sql):
    sql(
        f"CREATE TABLE t (k String, ver UInt8, m String MATERIALIZED upper(k)) {VERSIONED}"
        " UNIQUE KEY (lower(k), m)",
        "CREATE TABLE feed (k String, ver UInt8) ENGINE = Null",
        "CREATE MATERIALIZED VIEW load TO t AS SELECT * FROM feed",
        "INSERT INTO feed VALUES ('a', 2), ('b', 1)",
        "ALTER TABLE t ADD COLUMN extra Int8 DEFAULT 7",
        "INSERT INTO load VALUES ('A', 3, 8)",
        "INSERT INTO feed VALUES ('B', 1)",
        "DROP VIEW load",
        "RENAME TABLE t TO u",
        "INSERT INTO u VALUES ('a', 1, 0), ('c', 1, 9)",
        "ALTER TABLE u UPDATE extra = 1 WHERE k = 'B' SETTINGS mutations_sync = 1",
    )
    assert sql("SELECT *, m FROM u ORDER BY m") == [
        ("A", 3, 8, "A"),
        ("B", 1, 1, "B"),
        ("c", 1, 9, "C"),
    ]
    assert sql("TRUNCATE TABLE u", "INSERT INTO u VALUES ('a', 1, 0)", "SELECT k FROM u") == [
        ("a",)
    ]


def test_create_as_select_fills_the_table_or_leaves_none(sql):
    sql(f"CREATE TABLE t {PLAIN} UNIQUE KEY k AS SELECT number % 2 AS k, number FROM numbers(4)")
    assert sql("SELECT * FROM t ORDER BY k") == [(0, 2), (1, 3)]
    with pytest.raises(Rejected, match="throwIf"):
        sql(f"CREATE TABLE u {PLAIN} UNIQUE KEY k AS SELECT throwIf(number) AS k FROM numbers(2)")
    assert sql("SHOW TABLES") == [("t",)]


def test_what_could_bring_back_an_older_row_is_refused(sql):
    columns = "(k Int32, day Date, ver UInt8)"
    sql(
        f"CREATE TABLE wide {columns} {VERSIONED} PARTITION BY day UNIQUE KEY k {TABLE_WIDE}",
        f"CREATE TABLE t {columns} {PLAIN} PARTITION BY day UNIQUE KEY k TTL day + INTERVAL 99 YEAR",
        "INSERT INTO t VALUES (1, '2020-01-01', 0), (1, '2020-01-02', 0)",
        "ALTER TABLE t DROP PARTITION '2020-01-01'",
    )
    assert sql("SELECT day FROM t") == [("2020-01-02",)]
    for statement, reason in {
        "ALTER TABLE wide DROP PARTITION '2020-01-01'": "bring back older rows",
        "ALTER TABLE wide MODIFY TTL day + INTERVAL 1 DAY": "reveal an older one",
        "ALTER TABLE wide UPDATE ver = 1 WHERE 1": "version column",
        "ALTER TABLE wide MODIFY SETTING partition_level_unique_keys = 1": "is fixed",
        "ALTER TABLE t DROP COLUMN _tailrace_rank": "not one of the declared columns",
        "ALTER TABLE t ATTACH PARTITION '2020-01-01' FROM wide": "the same keys and version",
        "UPDATE t SET ver = 1 WHERE 1": "takes no UPDATE",
    }.items():
        with pytest.raises((Rejected, Unsupported), match=reason):
            sql(statement)


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        (f"(k Int32) {PLAIN} ORDER BY k", "needs a UNIQUE KEY"),
        ("(k Int32) ENGINE = HaMergeTree ORDER BY k UNIQUE KEY k", "needs ENGINE = HaUnique"),
        (f"(k Int32) {PLAIN} UNIQUE KEY nope", "nope"),
        (f"(k Int32) {PLAIN} ORDER BY nope UNIQUE KEY k", "nope"),
        (f"(k Int32, vers UInt8) {VERSIONED} UNIQUE KEY k", "did you mean vers"),
        (f"(k Int32, ver String) {VERSIONED} UNIQUE KEY k", "cannot be of type String"),
        (f"(k Int32, _delete_flag_ UInt8) {PLAIN} UNIQUE KEY k", "its own column"),
    ],
)
def test_a_wrong_definition_is_refused_by_name(sql, definition, reason):
    with pytest.raises(Rejected, match=reason):
        sql(f"CREATE TABLE t {definition}")
    assert sql("SHOW TABLES") == []


@pytest.mark.parametrize("engine", [PLAIN, VERSIONED])
def test_a_view_that_writes_a_unique_table_shows_its_current_rows(sql, engine):
    sql(
        f"CREATE TABLE t (k Int32, ver UInt8, more Int8) {engine} UNIQUE KEY k",
        "SYSTEM STOP MERGES t",
        "CREATE TABLE feed (k Int32, ver UInt8, _delete_flag_ UInt8) ENGINE = Null",
        "CREATE MATERIALIZED VIEW load TO t AS SELECT * FROM feed",
        "CREATE VIEW above AS SELECT * FROM load",
        "INSERT INTO feed VALUES (1, 1, 0), (2, 1, 0)",
        "INSERT INTO feed VALUES (1, 2, 0), (2, 2, 1)",
    )
    for source in ("load", "test.load FINAL", "load PREWHERE test.load.k > 0", "above"):
        assert sql(f"SELECT * FROM {source}") == [(1, 2)], source
    assert sql("SELECT (1, 1) IN load, (1, 2) IN load") == [(0, 1)]
    if engine == PLAIN:
        assert sql("SELECT k, ver FROM merge('^load$')") == [(1, 2)]
    else:
        with pytest.raises(Unsupported, match=r"cannot read the view test\.load"):
            sql("SELECT k, ver FROM merge('^load$')")


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("SELECT COLUMNS('.') FROM t", [(1, 2)]),
        ("SELECT * FROM merge('^merged$')", [(1, 2)]),
        ("WITH a AS (SELECT * FROM t), t AS (SELECT * FROM a) SELECT * FROM t", [(1, 2)]),
        (
            "WITH RECURSIVE t AS (SELECT v FROM t UNION ALL SELECT v + 5 FROM t WHERE v < 5)"
            " SELECT * FROM t",
            [(2,), (7,)],
        ),
    ],
)
def test_a_roundabout_read_sees_only_the_current_rows(sql, query, rows):
    sql(
        f"CREATE TABLE t (k Int32, v Int32) {PLAIN} UNIQUE KEY k",
        "SYSTEM STOP MERGES t",
        "CREATE TABLE merged (k Int32, v Int32) ENGINE = Merge(test, '^t$')",
        "INSERT INTO t VALUES (1, 1), (1, 2)",
    )
    assert sql(query) == rows


@pytest.mark.parametrize("source", ["merged", "merge('test', '^day')"])
def test_a_unique_table_cannot_join_a_merge_that_a_view_reads_as_ordinary(sql, source):
    sql(
        "CREATE TABLE day1 (k Int32) ORDER BY k",
        "CREATE TABLE merged (k Int32) ENGINE = Merge(test, '^day')",
        f"CREATE VIEW days AS SELECT * FROM {source}",
        f"CREATE TABLE other (k Int32) {PLAIN} UNIQUE KEY k",
    )
    for statement in ("CREATE TABLE day2 AS other", "RENAME TABLE other TO day2"):
        with pytest.raises(Rejected, match=r"test\.days would merge test\.day2"):
            sql(statement)


def test_an_asterisk_among_an_inserts_columns_leaves_out_the_flag(sql):
    sql(
        f"CREATE TABLE t (k Int32, ver UInt8, v Int32 DEFAULT 7) {VERSIONED} UNIQUE KEY k",
        "INSERT INTO t (* EXCEPT (v)) VALUES (1, 2)",
    )
    assert sql("SELECT * FROM t") == [(1, 2, 7)]
