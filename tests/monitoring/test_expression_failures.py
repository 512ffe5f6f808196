from tailrace.functions.failures import note_failure, take_failures
from tailrace.monitoring.dead_letters import DeadLetters
from tailrace.monitoring.metrics import Metrics
from tailrace.status import MAX_FAILED_EXPRESSIONS, Status, combine
from tests.support.waiting import eventually


def test_failures_are_counted_for_their_query_and_nulls_are_not(client):
    client.sql(
        """SET 'auto.offset.reset' = 'earliest';
        CREATE STREAM raw (n INT, text STRING)
          WITH (kafka_topic='raw', value_format='JSON', partitions=1);
        INSERT INTO raw VALUES (2147483647, 'one');
        INSERT INTO raw VALUES (0, 'two');
        INSERT INTO raw VALUES (NULL, NULL);
        INSERT INTO raw VALUES (3, '4');
        CREATE STREAM clean AS
          SELECT n + 1 AS next, 6 / n AS share, IFNULL(CAST(text AS INT), -1) AS read FROM raw;"""
    )
    engine, services = client.engine, client.engine.services
    [id] = engine.catalog.queries
    eventually(lambda: services.statuses.of_query(id).records_out == 4)

    rows = [(None, 0, -1), (1, None, -1), (None, None, -1), (4, 2, 4)]
    assert client.sql("SELECT * FROM clean;") == rows
    assert client.sql(
        "SELECT query_id, expression, toString(failures), last_reason"
        " FROM system.expression_failures WHERE last_time > '2020-01-01' ORDER BY expression;"
    ) == [
        (id, "6 / INTEGER", "1", "division by zero"),
        (id, "CAST(STRING AS INTEGER)", "2", "'two' is not a whole number"),
        (id, "INTEGER + 1", "1", "2147483648 does not fit INTEGER"),
    ]
    [described] = engine.execute("DESCRIBE clean EXTENDED;", client.session)
    assert "failed-expressions: 4" in described.message
    letters = DeadLetters(engine.warehouse, engine.ingestion, lambda: engine.catalog)
    metrics = Metrics(services.statuses, list, letters, services.queries, engine.health)
    assert f'tailrace_query_expression_failures_total{{query="{id}"}} 4.0' in (
        metrics.scrape().decode().splitlines()
    )


def test_the_sample_is_bounded_and_the_count_is_whole():
    take_failures()
    parts = []
    for part in range(2):
        for number in range(100):
            note_failure(f"F{part}_{number}()", ValueError("\ud800" * 10_000))
        count, sample = take_failures()
        parts.append(Status(expression_failures=count, failed_expressions=tuple(sample)))
    whole = combine(parts)
    assert whole.expression_failures == 200
    assert [each.reason for each in whole.failed_expressions] == [
        "?" * 300
    ] * MAX_FAILED_EXPRESSIONS
