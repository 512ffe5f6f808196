from contextlib import closing

import pytest

from tailrace.errors import NotFound, Rejected
from tailrace.monitoring import query_log
from tailrace.monitoring.query_log import QueryLog
from tailrace.sql.anonymize import UNPARSED


def logged(folder, text, namespace="a", anonymize=True):
    with closing(QueryLog(folder, namespace, anonymize)) as log:
        log.start("ada", text, log.shape("ksql", "SELECT ?"))(None)
        return list(log.entries())[-1]


def test_ids_follow_the_statement_its_shape_and_the_namespace(tmp_path):
    one, again, two = (logged(tmp_path, f"SELECT {n}") for n in (1, 1, 2))
    elsewhere = logged(tmp_path, "SELECT 1", namespace="b")
    assert one.query_id == again.query_id
    assert len({one.query_id, two.query_id, elsewhere.query_id}) == 3
    assert one.structural_id == two.structural_id != elsewhere.structural_id


def test_anonymizing_can_be_turned_off(tmp_path):
    assert logged(tmp_path, "SELECT 1").query == "SELECT ?"
    assert logged(tmp_path, "SELECT 1", anonymize=False).query == "SELECT 1"


def test_old_entries_make_way(tmp_path, monkeypatch):
    monkeypatch.setattr(query_log, "_MAX_FILE_BYTES", 1000)
    for number in range(50):
        logged(tmp_path, f"SELECT {number}")
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 3000


def test_both_dialects_are_logged_without_their_names(client):
    client.sql(
        "CREATE STREAM payroll (wage INT) WITH (kafka_topic='hr', format='JSON', partitions=1)"
    )
    client.sql("SELECT 'payroll' AS wage")
    with pytest.raises(NotFound):
        client.sql("DROP STREAM bonuses")
    rows = client.sql("SELECT event, dialect, error, query, structural_id FROM system.query_log")
    assert [row[:3] for row in rows[:6]] == [
        ("start", "ksql", ""),
        ("end", "ksql", ""),
        ("start", "clickhouse", ""),
        ("end", "clickhouse", ""),
        ("start", "ksql", ""),
        ("failure", "ksql", "NotFound"),
    ]
    assert not any(word in str(rows).lower() for word in ("payroll", "wage", "bonuses", "'hr'"))
    same_shape = f"SELECT event FROM system.query_log WHERE structural_id = '{rows[0][4]}'"
    assert client.sql(same_shape) == [("start",), ("end",)]


def test_a_statement_that_takes_no_time_still_has_a_start_and_an_end(tmp_path):
    with closing(QueryLog(tmp_path, "a", anonymize=True)) as log:
        log.note("ada", "SELECT 1", log.shape("ksql", "SELECT ?"))
        start, end = log.entries()
    assert (start.event, end.event, end.query) == ("start", "end", "SELECT ?")
    assert start.query_id == end.query_id == logged(tmp_path, "SELECT 1").query_id


def test_text_that_does_not_parse_leaves_nothing(client):
    with pytest.raises(Rejected):
        client.sql("CREATE STREAM passwords AS SELECT 'hunter2")
    rows = client.sql("SELECT query FROM system.query_log WHERE error = 'Rejected'")
    assert rows == [(UNPARSED,)]
