"""What a definition does about the records that its topic already holds."""

import pytest

from tailrace.errors import Rejected
from tests.support.waiting import eventually_equal


def declare(client, what, topic, more=""):
    return client.sql(f"CREATE {what} WITH (KAFKA_TOPIC='{topic}', FORMAT='JSON'{more});")


def test_an_embedded_topic_is_kept_for_a_table_unless_its_retention_was_chosen(client):
    client.engine.produce("plain", [b"{}"], [b"1"], client.session)
    declare(client, "STREAM s (n INT)", "chosen", ", PARTITIONS=1, RETENTION_MS=7200000")
    assert declare(client, "TABLE a (id INT PRIMARY KEY, n INT)", "plain") == "Table created"
    assert client.engine.log.retention_ms("plain") == -1
    assert "after 2 hours" in declare(client, "TABLE b (id INT PRIMARY KEY, n INT)", "chosen")


@pytest.mark.parametrize(
    ("kind", "select"),
    [("STREAM", "* FROM s WHERE n > {}"), ("TABLE", "n, COUNT(*) FROM s WHERE n > {} GROUP BY n")],
)
def test_a_result_does_not_take_over_the_rows_of_an_earlier_one(client, kind, select):
    create = f"CREATE {kind} result AS SELECT {select};"
    declare(client, "STREAM s (n INT)", "s", ", PARTITIONS=1")
    client.sql(f"SET 'auto.offset.reset'='earliest'; {create.format(0)}")
    client.sql("INSERT INTO s VALUES (1); INSERT INTO s VALUES (2);")
    eventually_equal(lambda: client.sql("SELECT n FROM result"), [(1,), (2,)])
    client.sql(f"DROP {kind} result;")
    with pytest.raises(Rejected, match="the topic RESULT already holds records") as refusal:
        client.sql(create.format(1))
    client.sql(refusal.value.hint.partition("delete them first: ")[2] + create.format(1))
    eventually_equal(lambda: client.sql("SELECT n FROM result"), [(2,)])
