"""What each definition does to the catalog and asks of the engine."""

import msgspec
import pytest

from tailrace.errors import UnknownVersion
from tailrace.plan.changes import decode_change, encode_change
from tailrace.plan.outcome import NewTopic
from tailrace.schema import Format, KeyWindow, TimestampColumn
from tests.support.plans import declare

ON_VIEWS = "WITH (kafka_topic='views', format='JSON'"
COPY = "CREATE STREAM copy AS SELECT * FROM views"


def source_of(outcome):
    return outcome.change.edits[0].source


def test_a_source_takes_its_properties_in_any_case_and_as_text(shop):
    outcome = shop.plan(
        "CREATE TABLE t (k INT PRIMARY KEY, `at` STRING) WITH (kafka_topic='new', partitions='3', "
        "value_format='delimited', value_delimiter='TAB', window_type='Hopping', "
        "window_size='2 minutes', timestamp='`at`', timestamp_format='yyyy-MM-dd', retention_ms=9)"
    )
    source = source_of(outcome)
    assert source.value_format == Format("DELIMITED", wrapped=False, delimiter="\t")
    assert source.window == KeyWindow("HOPPING", 120_000)
    assert source.timestamp == TimestampColumn("at", "yyyy-MM-dd")
    config = {"cleanup.policy": "compact,delete", "retention.ms": "9"}
    assert outcome.topics == (NewTopic("new", 3, None, config),)
    assert (outcome.command_id, outcome.message) == ("table/`T`/create", "Table created")


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ("STREAM s (a INT)", "names no topic"),
        ("STREAM s (a INT) WITH (kafka_topic='views')", "names no VALUE_FORMAT"),
        ("STREAM s (a INT) WITH (kafka_topic='nope', format='JSON')", "add PARTITIONS=1"),
        ("STREAM s (a INT) WITH (kafka_topic='a b', format='JSON')", "cannot be a topic's name"),
        (f"STREAM s (a INT) {ON_VIEWS}, partitions=9)", "exists, with 2 partitions"),
        (f"STREAM s (a INT) {ON_VIEWS}, partitions=0)", "whole number from 1"),
        (f"STREAM s (a INT) {ON_VIEWS}, partitons=2)", "did you mean PARTITIONS?"),
        (f"STREAM s (a INT) {ON_VIEWS}, format='AVRO')", "FORMAT is given twice"),
        (f"STREAM s (a INT) {ON_VIEWS}, key_format='AVRO')", "but not both"),
        (f"STREAM s (a INT) {ON_VIEWS}, timestamp='a')", "must be BIGINT, TIMESTAMP or STRING"),
        (f"STREAM s (a STRING) {ON_VIEWS}, timestamp='a')", "needs a TIMESTAMP_FORMAT"),
        (f"STREAM s (a INT) {ON_VIEWS}, window_type='TUMBLING')", "needs a WINDOW_SIZE"),
        (f"STREAM s (a INT) {ON_VIEWS}, window_type='TUMBLING', window_size='1 moon')", "SECONDS"),
        (f"STREAM s (a INT) {ON_VIEWS}, value_schema_id=1)", "declare none"),
        ("STREAM s (a INT) WITH (kafka_topic='views', format='AVRO')", "KEY_FORMAT='NONE'"),
        (f"STREAM s {ON_VIEWS})", "has no columns"),
        (f"STREAM s (a INT, A INT) {ON_VIEWS})", "two columns named A"),
        (f"STREAM s (rowtime BIGINT) {ON_VIEWS})", "system column"),
        (f"STREAM s (a STRNG) {ON_VIEWS})", "did you mean STRING?"),
        (f"STREAM s (a INT PRIMARY KEY) {ON_VIEWS})", "write KEY"),
        (f"STREAM s (a INT HEADER('a')) {ON_VIEWS})", "HEADER column is BYTES"),
        (f"STREAM s (a BYTES HEADER('h'), b BYTES HEADER('h')) {ON_VIEWS})", "the same header"),
        (f"STREAM `a/b` (a INT) {ON_VIEWS})", "letters, digits"),
        (f"STREAM views (a INT) {ON_VIEWS})", "already exists"),
        (f"TABLE t (a INT) {ON_VIEWS})", "needs a PRIMARY KEY"),
        (f"TABLE t (a INT PRIMARY KEY) {ON_VIEWS}, retention_ms=1)", "keeps every key"),
        ("STREAM s WITH (kafka_topic='views') AS SELECT * FROM views", "read its own output"),
    ],
)
def test_a_definition_is_refused_with_its_cause(shop, definition, words):
    assert words in shop.refusal(f"CREATE {definition}")


def test_a_sink_takes_after_its_first_source(shop):
    shop.properties["ksql.output.topic.name.prefix"] = "app-"
    shop.run(
        "CREATE STREAM csv (a INT, b INT) WITH (kafka_topic='csv', partitions=7, "
        "key_format='NONE', value_format='DELIMITED', value_delimiter=';')"
    )
    outcome = shop.plan("CREATE TABLE t AS SELECT a, SUM(b), COUNT(*) FROM csv GROUP BY a")
    assert source_of(outcome).key_format.name == "KAFKA"
    assert source_of(outcome).value_format == Format("DELIMITED", delimiter=";")
    assert outcome.topics == (NewTopic("app-T", 7, None, {"cleanup.policy": "compact"}),)
    assert outcome.query_id == f"CTAS_T_{shop.catalog.sequence}"


def test_columns_are_inferred_from_the_schemas_that_a_sink_registered(shop):
    shop.run("CREATE TABLE in_stock WITH (format='AVRO') AS SELECT * FROM stock")
    full_name = shop.catalog.sources["IN_STOCK"].key_format.schema_full_name
    assert full_name == "io.confluent.ksql.avro_schemas.InStockKey"
    assert shop.columns("TABLE t WITH (kafka_topic='IN_STOCK', format='AVRO')") == "ROWKEY* UNITS"


@pytest.mark.parametrize(
    "text",
    [
        "CREATE STREAM IF NOT EXISTS views AS SELECT * FROM nothing",
        "DROP TABLE IF EXISTS nothing",
        "DROP TYPE IF EXISTS nothing",
    ],
)
def test_a_condition_that_fails_changes_nothing(shop, text):
    assert shop.plan(text).change is None


def test_a_source_keeps_the_type_that_a_name_had(shop):
    shop.run("CREATE TYPE point AS STRUCT<x INT>", declare("STREAM s (p ARRAY<point>)"))
    assert "already exists" in shop.refusal("CREATE TYPE point AS INT")
    shop.run("DROP TYPE point")
    assert str(shop.catalog.sources["S"].columns[0]) == "`P` ARRAY<STRUCT<`X` INTEGER>>"
    assert shop.catalog.types == {}


def test_stacked_types_cannot_grow_without_bound(shop):
    shop.run("CREATE TYPE t0 AS INT")
    shop.run(*(f"CREATE TYPE t{n + 1} AS STRUCT<a t{n}, b t{n}>" for n in range(12)))
    assert "at most 10000 parts" in shop.refusal("CREATE TYPE t13 AS STRUCT<a t12, b t12>")


def test_alter_and_replace_add_columns_at_the_end(shop):
    shop.run("ALTER STREAM views ADD COLUMN cost INT, ADD COLUMN note STRING")
    replace = f"CREATE OR REPLACE STREAM views (id INT KEY, ad STRING, {{}}) {ON_VIEWS})"
    shop.run(replace.format("cost INT, note STRING, seen BOOLEAN"))
    assert [c.name for c in shop.catalog.sources["VIEWS"].columns][2:] == ["COST", "NOTE", "SEEN"]
    assert "change the column `COST` INTEGER" in shop.refusal(replace.format("cost BIGINT"))
    assert "two columns named AD" in shop.refusal("ALTER STREAM views ADD COLUMN ad INT")


def test_replacing_a_query_keeps_its_id_and_whether_it_is_paused(shop):
    shop.run(COPY, "PAUSE ALL")
    (query_id,) = shop.catalog.queries
    shop.run("CREATE OR REPLACE STREAM copy AS SELECT *, 1 AS one FROM views WHERE id > 0")
    assert [(q.id, q.paused) for q in shop.catalog.queries.values()] == [(query_id, True)]
    assert "ONE" in shop.catalog.queries[query_id].statement


@pytest.mark.parametrize(
    ("rest", "what"),
    [
        ("WITH (kafka_topic='other') AS SELECT * FROM views", "topic"),
        ("WITH (value_format='AVRO') AS SELECT * FROM views", "value format"),
        ("AS SELECT * FROM views PARTITION BY ad", "key columns"),
    ],
)
def test_replacing_cannot_change_how_records_are_written(shop, rest, what):
    shop.run(COPY)
    assert f"cannot change the {what}" in shop.refusal(f"CREATE OR REPLACE STREAM copy {rest}")


def test_a_read_only_source_cannot_be_written_changed_or_deleted(shop):
    shop.run(f"CREATE SOURCE STREAM s (id INT KEY, ad STRING) {ON_VIEWS})")
    for text in (
        "INSERT INTO s VALUES (1, 'a')",
        "INSERT INTO s SELECT * FROM views",
        "ALTER STREAM s ADD COLUMN b INT",
        f"CREATE OR REPLACE STREAM s (id INT KEY, ad STRING) {ON_VIEWS})",
        "DROP STREAM s DELETE TOPIC",
    ):
        assert "read-only" in shop.refusal(text)


def test_an_insert_must_match_its_target_but_may_widen_a_decimal(shop):
    shop.run(declare("STREAM prices (cost DECIMAL(5, 2), id INT KEY)"))
    assert shop.plan("INSERT INTO prices SELECT id, 1.5 AS cost FROM views").query_id
    assert "but PRICES has" in shop.refusal("INSERT INTO prices SELECT id, id + 1 cost FROM views")
    assert "only into a stream" in shop.refusal("INSERT INTO users SELECT * FROM users")


def test_dropping_a_derived_stream_after_its_insert_is_terminated_leaves_no_query(shop):
    shop.run(COPY, "INSERT INTO copy WITH (query_id='more') SELECT id, page AS ad FROM clicks")
    assert "still written by MORE" in shop.refusal("DROP STREAM copy")
    assert "still read by MORE" in shop.refusal("DROP STREAM clicks")
    shop.run("TERMINATE more", "DROP STREAM copy")
    assert shop.catalog.queries == {}


def test_drop_and_terminate_are_planned_when_the_source_topic_is_gone(shop):
    shop.run(COPY)
    del shop.topics["views"]
    assert "no longer exists" in shop.refusal("SELECT * FROM views EMIT CHANGES")
    shop.run("TERMINATE ALL", "DROP STREAM views")
    assert "VIEWS" not in shop.catalog.sources


def test_a_topic_that_two_sources_share_is_not_deleted(shop):
    assert shop.plan("DROP STREAM views DELETE TOPIC").deleted[0].topic == "views"
    shop.run(f"CREATE STREAM twin (a INT) {ON_VIEWS})")
    assert "also used by TWIN" in shop.refusal("DROP STREAM views DELETE TOPIC")


def test_a_change_planned_against_an_older_catalog_is_not_applied(shop):
    stale = shop.plan(COPY).change
    shop.run("DROP STREAM views")
    assert shop.catalog.apply(stale) is shop.catalog


def test_a_change_is_stored_exactly_and_an_unknown_version_is_refused(shop):
    change = shop.plan(f"{COPY} WHERE id > 1.50").change
    assert decode_change(encode_change(change)) == change
    with pytest.raises(UnknownVersion, match="format version 99"):
        decode_change(encode_change(msgspec.structs.replace(change, version=99)))


@pytest.mark.parametrize(
    ("definition", "retention"),
    [
        ("STREAM s AS SELECT * FROM views", "5000"),
        ("STREAM s WITH (RETENTION_MS=7) AS SELECT * FROM views", "7"),
        ("STREAM s AS SELECT * FROM clicks", None),
        ("TABLE t AS SELECT id, COUNT(*) FROM views GROUP BY id", None),
        (
            "TABLE t AS SELECT id, COUNT(*) FROM views"
            " WINDOW TUMBLING (SIZE 1 SECOND, RETENTION 9 SECONDS) GROUP BY id",
            "9000",
        ),
    ],
)
def test_a_new_topic_keeps_records_as_long_as_its_source_does(shop, definition, retention):
    shop.retention_ms = {shop.catalog.sources["VIEWS"].topic: 5000}.get
    (topic,) = shop.plan(f"CREATE {definition}").topics
    assert topic.config.get("retention.ms") == retention
