"""A record that a client's query leaves out is one dead letter, and the client is told."""

import pytest

from tailrace.errors import Rejected
from tests.support.engine import open_client
from tests.support.topics import write
from tests.support.waiting import eventually_equal

LETTERS = "SELECT source, offset, raw FROM system.dead_letters ORDER BY ALL"


def test_a_table_with_no_readable_record_is_an_error_and_each_is_one_letter(node_settings, unique):
    topic = unique()
    settings = {
        "bootstrap.servers": node_settings.bootstrap_servers,
        "ksql.service.id": node_settings.service_id,
    }

    def refused(client):
        for query in ("t", "t WHERE id = 10", "t WHERE id = 10", "streams.t", "s", "streams.s"):
            with pytest.raises(Rejected, match=r"no record can be read, of 1\. .*offset 0: "):
                client.sql(f"SELECT * FROM {query}")

    with open_client(node_settings.data_dir, settings) as client:
        on = f"n INT) WITH (KAFKA_TOPIC='{topic}', FORMAT='JSON', PARTITIONS=1);"
        client.sql(
            f"CREATE TABLE t (id BIGINT PRIMARY KEY, {on} CREATE STREAM s (id BIGINT KEY, {on}"
        )
        write(client.engine.log, topic, [b'{"n":1}'], [b'{"id":10}'])
        refused(client)
    with open_client(node_settings.data_dir, settings) as client:
        refused(client)
        write(client.engine.log, topic, [b'{"n":2}', b"?"], [b"11", b"12"])
        for query in ("t", "t WHERE id = 11", "streams.t", "s", "streams.s"):
            for result in client.engine.execute(f"SELECT id, n FROM {query}", client.session):
                assert list(result.cursor) == [(11, 2)]
                warning = result.message or result.cursor.warning
                assert warning.startswith("2 records were passed over")
        expected = [(name, *at) for name in "ST" for at in ((0, '{"n":1}'), (2, "?"))]
        eventually_equal(lambda: client.sql(LETTERS), expected)
