"""On three brokers with Kafka's default settings, the loss of any one loses nothing."""

import shutil
from collections import Counter
from contextlib import ExitStack, closing

import httpx
import pytest

from tailrace.log import open_brokers
from tests.support.node import Node
from tests.support.replicas import all_show
from tests.support.servers import ThreeBrokers

PIPELINE = """
SET 'auto.offset.reset' = 'earliest';
CREATE STREAM events (n INT, k INT, at BIGINT)
  WITH (KAFKA_TOPIC='events', FORMAT='JSON', PARTITIONS=3, TIMESTAMP='at');
CREATE TABLE seconds AS SELECT COUNT(*) AS n FROM events WINDOW TUMBLING (SIZE 1 SECOND);
CREATE TABLE counts AS SELECT k, COUNT(*) AS n FROM events GROUP BY k;
CREATE TABLE top AS SELECT n FROM events ORDER BY n DESC LIMIT 2;
CREATE TABLE landed (k Int32, n Int64) ENGINE = HaUniqueMergeTree ORDER BY k UNIQUE KEY k;
CREATE MATERIALIZED VIEW load TO landed AS SELECT k, n FROM streams.counts;
"""


@pytest.mark.soak
def test_results_stay_exact_as_each_broker_is_killed_and_one_loses_its_disk(tmp_path):
    sent = 0

    def send():
        nonlocal sent
        with node.connect() as connection:
            connection.produce(
                "events", [{"n": n, "k": n % 7, "at": n} for n in range(sent, sent + 500)]
            )
        sent += 500

    def check():
        counts = sorted(Counter(n % 7 for n in range(sent)).items())
        seconds = [(count,) for count in Counter(n // 1000 for n in range(sent)).values()]
        all_show([node], "SELECT k, n FROM landed ORDER BY k", counts)
        all_show([node], "SELECT N FROM streams.seconds ORDER BY WINDOWSTART", seconds)
        all_show([node], "SELECT N FROM streams.top ORDER BY N", [(sent - 2,), (sent - 1,)])

    with (
        ThreeBrokers(tmp_path / "kafka") as brokers,
        closing(open_brokers(brokers.address)) as log,
        Node(tmp_path, {"bootstrap.servers": brokers.address}) as node,
        ExitStack() as stack,
    ):
        node.sql(PIPELINE)
        logs = [stack.enter_context(closing(open_brokers(brokers.address))) for _ in range(6)]
        for number in 1, 2, 3:
            send()
            check()
            send()
            brokers.kill(number)
            # One in three of these has chosen that broker for its requests.
            assert {each.topic("events").partitions for each in logs} == {3}
            check()
            assert log.create_topic(f"made-without-{number}", 1).replicas == 3
            if number == 2:
                shutil.rmtree(brokers.folder / "2" / "data")
            brokers.start()
        send()
        check()
        assert {topic.replicas for topic in log.topics()} == {3}
        assert log.settings("COUNTS")["min.insync.replicas"] == "2"
        node.sql("CREATE STREAM thin WITH (REPLICAS=1) AS SELECT * FROM events")
        health = httpx.get(f"{node.url}/healthcheck")
        assert (health.status_code, health.json()["details"]["replication"]["isHealthy"]) == (
            200,
            False,
        )
