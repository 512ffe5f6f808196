from decimal import Decimal

import pytest

from tailrace.engine.results import StatementFailed
from tailrace.engine.session import Session
from tailrace.errors import Denied, Rejected
from tests.support.engine import Client
from tests.support.waiting import eventually_equal

CLICKS = """CREATE STREAM clicks (page STRING KEY, n INT)
    WITH (kafka_topic='clicks', value_format='JSON', partitions=2);"""


def test_a_definition_answers_as_ksqldb_does(client):
    [created] = client.ksql(CLICKS)
    assert (created["@type"], created["commandId"]) == ("currentStatus", "stream/`CLICKS`/create")
    assert created["commandStatus"]["status"] == "SUCCESS"
    [described] = client.ksql("DESCRIBE clicks EXTENDED;")
    about = described["sourceDescription"]
    assert (about["type"], about["topic"], about["partitions"]) == ("STREAM", "clicks", 2)
    assert [(f["name"], f["schema"]["type"], f.get("type")) for f in about["fields"]] == [
        ("PAGE", "STRING", "KEY"),
        ("N", "INTEGER", None),
    ]


def test_every_listing_and_description_answers(client):
    client.sql(CLICKS + "CREATE TABLE pages AS SELECT page, COUNT(*) c FROM clicks GROUP BY page;")
    [query_id] = client.engine.catalog.queries
    expected = {
        "SHOW STREAMS": "streams",
        "SHOW TABLES": "tables",
        "SHOW TABLES EXTENDED": "source_descriptions",
        "SHOW TOPICS": "kafka_topics",
        "SHOW QUERIES": "queries",
        "SHOW QUERIES EXTENDED": "query_descriptions",
        "SHOW PROPERTIES": "properties",
        "SHOW TYPES": "type_list",
        "SHOW FUNCTIONS": "function_names",
        "SHOW VARIABLES": "variables",
        "DESCRIBE STREAMS": "source_descriptions",
        "DESCRIBE FUNCTION abs": "describe_function",
        f"EXPLAIN {query_id}": "queryDescription",
        "EXPLAIN SELECT * FROM clicks EMIT CHANGES": "queryDescription",
        "EXPLAIN CREATE STREAM copy AS SELECT * FROM clicks": "queryDescription",
        "ASSERT TOPIC 'clicks' WITH (partitions=2)": "assert_topic",
        "ASSERT NOT EXISTS SCHEMA SUBJECT 'clicks-value'": "assert_schema",
    }
    assert {text: client.ksql(text)[0]["@type"] for text in expected} == expected
    assert client.sql("SHOW TOPICS") == [("PAGES", "2", "1"), ("clicks", "2", "1")]
    assert list(client.engine.catalog.sources) == ["CLICKS", "PAGES"]


def test_a_failing_script_says_where_it_stopped(client):
    with pytest.raises(StatementFailed) as failure:
        client.ksql(CLICKS + "\nCREATE STREAM b AS SELECT pag FROM clicks;")
    assert len(failure.value.entities) == 1
    assert str(failure.value).startswith("line 3, column 27: ")
    assert "did you mean PAGE?" in str(failure.value)


def test_a_new_query_reads_a_stream_from_its_end_unless_told_otherwise(client):
    client.sql(
        f"""{CLICKS}
        INSERT INTO clicks VALUES ('a', 1);
        CREATE STREAM recent AS SELECT * FROM clicks;
        SET 'auto.offset.reset' = 'earliest';
        CREATE STREAM whole AS SELECT * FROM clicks;
        INSERT INTO clicks VALUES ('a', 2);"""
    )
    eventually_equal(lambda: client.sql("SELECT n FROM whole"), [(1,), (2,)])
    eventually_equal(lambda: client.sql("SELECT n FROM recent"), [(2,)])


def test_replacing_a_query_keeps_its_offsets_and_state(client):
    counts = "CREATE OR REPLACE TABLE t AS SELECT page, SUM(n) s FROM clicks {} GROUP BY page;"
    client.sql(CLICKS + counts.format("") + "INSERT INTO clicks VALUES ('a', 1);")
    eventually_equal(lambda: client.sql("SELECT s FROM t"), [(1,)])
    client.sql(counts.format("WHERE n < 100"))
    client.sql("INSERT INTO clicks VALUES ('a', 100); INSERT INTO clicks VALUES ('a', 2);")
    eventually_equal(lambda: client.sql("SELECT s FROM t"), [(3,)])


def test_a_paused_query_resumes_where_it_was(client):
    client.sql(CLICKS + "CREATE STREAM copy AS SELECT * FROM clicks; PAUSE ALL;")
    client.sql("INSERT INTO clicks VALUES ('a', 1);")
    assert [query["state"] for query in client.ksql("SHOW QUERIES")[0]["queries"]] == ["PAUSED"]
    assert client.sql("SELECT * FROM copy") == []
    client.sql("RESUME ALL;")
    eventually_equal(lambda: client.sql("SELECT * FROM copy"), [("a", 1)])


def test_dropping_a_derived_stream_after_its_insert_ended_leaves_no_query_running(client):
    client.sql(CLICKS + "CREATE STREAM copy AS SELECT * FROM clicks;")
    [inserted] = client.ksql("INSERT INTO copy SELECT * FROM clicks;")
    client.sql(f"TERMINATE {inserted['commandStatus']['queryId']}; DROP STREAM copy DELETE TOPIC;")
    assert client.sql("SHOW QUERIES") == []
    assert client.engine.services.supervisor.statuses() == {}
    assert client.engine.log.topic("COPY") is None


@pytest.mark.timeout(120)
def test_drop_and_terminate_finish_when_the_source_topic_is_gone(client):
    client.sql(CLICKS + "CREATE STREAM a AS SELECT * FROM clicks;")
    client.sql("INSERT INTO a SELECT * FROM clicks; INSERT INTO clicks VALUES ('a', 1);")
    eventually_equal(lambda: len(client.sql("SELECT * FROM a")), 2)
    client.engine.log.delete_topic("clicks")
    client.sql("TERMINATE ALL; DROP STREAM a; DROP STREAM clicks DELETE TOPIC;")
    assert client.sql("SHOW STREAMS") == client.sql("SHOW QUERIES") == []


def test_variables_and_properties_belong_to_the_session(client):
    client.sql(CLICKS + "DEFINE name = 'clicks'; INSERT INTO ${name} VALUES ('a', 1);")
    assert client.sql("SELECT n FROM ${name}") == [(1,)]
    assert Client(client.engine).sql("SHOW VARIABLES") == []
    with pytest.raises(Rejected, match=r"did you mean auto\.offset\.reset"):
        client.sql("SET 'auto.offset.rest' = 'earliest';")
    with pytest.raises(Rejected, match="must be 'earliest' or 'latest'"):
        client.sql("SET 'auto.offset.reset' = 'oldest';")


@pytest.mark.parametrize(
    "statement",
    [
        "DROP STREAM clicks",
        "INSERT INTO clicks VALUES ('a', 1)",
        "TERMINATE ALL",
        "PRINT '_tailrace-default-commands'",
        "CREATE TABLE t (a Int32) ENGINE = Memory",
    ],
)
def test_a_read_only_user_changes_nothing(client, statement):
    client.sql(CLICKS)
    with pytest.raises(Denied):
        Client(client.engine, Session(read_only=True)).sql(statement)


def test_an_insert_stream_refuses_bad_rows_by_name_and_writes_the_rest(client):
    client.sql(
        """CREATE TABLE prices (id INT PRIMARY KEY, price DECIMAL(4, 2))
        WITH (kafka_topic='prices', value_format='AVRO', partitions=1);"""
    )
    rows = [{"id": 1, "Price": Decimal("2.5")}, {"price": 1}, {"id": 2, "cost": 1}, {"id": "x"}]
    errors = client.engine.inserter("prices", client.session).insert(rows)
    assert errors[0] is None
    assert "needs its key: ID" in errors[1].message
    assert "has no column cost" in errors[2].message
    assert "ID" in errors[3].message
    assert client.sql("SELECT * FROM prices") == [(1, Decimal("2.50"))]


def test_internal_topics_take_no_messages_from_clients(client):
    with pytest.raises(Denied, match="internal topic"):
        client.engine.produce("_tailrace-default-commands", [b"x"], None, client.session)
