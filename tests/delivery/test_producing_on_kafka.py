"""INSERT into `streams.<name>` and into a HaKafka table, on real brokers."""

import pytest

from tailrace.errors import TailraceError
from tests.support.engine import open_client
from tests.support.waiting import eventually_equal


@pytest.mark.soak
def test_each_insert_reaches_its_topic_wholly_or_not_at_all(tmp_path, kafka, unique):
    topic, settings = unique("t"), {"bootstrap.servers": kafka, "ksql.service.id": unique("id")}
    with open_client(tmp_path, settings) as client:
        client.sql(f"""
            CREATE STREAM s (n INT) WITH (KAFKA_TOPIC='{topic}', FORMAT='JSON', PARTITIONS=2);
            CREATE TABLE own (n Int32) ENGINE = HaKafka SETTINGS kafka_topic_list = '{topic}',
              kafka_group_name = '{topic}', kafka_format = 'JSONEachRow';
            CREATE TABLE outside (n Int32) ENGINE = Kafka('{kafka}', '{topic}', 'g', 'JSONEachRow');""")
        rows = (
            "SELECT number + throwIf(number = {}) FROM numbers(1000) SETTINGS max_block_size = 100"
        )
        for target in ("streams.s", "own", "outside"):
            with pytest.raises(TailraceError, match="throwIf"):
                client.sql(f"INSERT INTO {target} {rows.format(900)}")
            client.sql(f"INSERT INTO {target} {rows.format(-1)}")
        counted = "SELECT count(), uniqExact(n) FROM streams.s"
        eventually_equal(lambda: client.sql(counted), [(3000, 1000)])
