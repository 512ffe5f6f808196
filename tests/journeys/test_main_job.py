"""Kafka topics to a foreign-key join to columnar tables, while the whole node is killed."""

import json
import random
from collections import Counter

import pytest
from confluent_kafka import Producer

from tests.support.node import Node
from tests.support.waiting import eventually, eventually_equal

SHOP = """
CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, value INT)
  WITH (KAFKA_TOPIC='{orders}', VALUE_FORMAT='JSON', PARTITIONS=2);
CREATE TABLE users (u_id INT PRIMARY KEY, name VARCHAR, last_name VARCHAR)
  WITH (KAFKA_TOPIC='{users}', VALUE_FORMAT='JSON', PARTITIONS=3);
CREATE TABLE enriched WITH (KAFKA_TOPIC='{enriched}')
  AS SELECT id, value, name FROM orders JOIN users ON user_id = u_id;
CREATE TABLE sales (id Int32, value Int32, name String)
  ENGINE = HaUniqueMergeTree('/shop/sales/{{shard}}', '{{replica}}') ORDER BY id UNIQUE KEY id;
CREATE MATERIALIZED VIEW load_sales TO sales AS SELECT id, value, name FROM streams.enriched;

CREATE STREAM usage_events (service STRING) WITH (KAFKA_TOPIC='{usage}', VALUE_FORMAT='JSON', PARTITIONS=2);
CREATE TABLE calls WITH (KAFKA_TOPIC='{calls}')
  AS SELECT service, COUNT(*) AS n FROM usage_events GROUP BY service;

CREATE DATABASE ops ON CLUSTER default;
CREATE TABLE ops.usage_in ON CLUSTER default (`ts` Int64, `service` String, `cpu` Float64)
  ENGINE = HaKafka('/tailrace/ops.usage_in/{{shard}}', '{{replica}}')
  SETTINGS kafka_broker_list = '{brokers}', kafka_topic_list = '{usage}',
           kafka_group_name = '{group}', kafka_format = 'JSONEachRow', kafka_row_delimiter = '\\n';
CREATE TABLE ops.usage ON CLUSTER default (`ts` Int64, `service` String, `cpu` Float64)
  ENGINE = HaMergeTree('/tailrace/ops.usage/{{shard}}', '{{replica}}') PARTITION BY toDate(ts) ORDER BY service;
CREATE MATERIALIZED VIEW ops.usage_view ON CLUSTER default TO ops.usage AS SELECT ts, service, cpu FROM ops.usage_in;
"""


class Traffic:
    """An independent producer, with librdkafka's own partitioner, that remembers what it sent."""

    def __init__(self, brokers, topics, size):
        self.orders, self.users, self.usage, self.damaged = {}, {}, [], 0
        self._topics = topics
        self._size = size
        self._random = random.Random(1)
        self._producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})

    def send(self, count):
        """`count` records for each of the two examples."""
        for number in range(count):
            self._change_the_shop()
            self._report_usage()
            if number % 20_000 == 0:
                self._producer.flush()
        assert self._producer.flush(120) == 0

    def sales(self):
        return sorted(
            (id, order["value"], self.users[order["user_id"]]["name"])
            for id, order in self.orders.items()
            if order["user_id"] in self.users
        )

    def _change_the_shop(self):
        pick, chance = self._random.randrange, self._random.random
        users = self._size // 20
        if chance() < 0.1:
            user = {"name": f"n{pick(1000)}", "last_name": "x"}
            self._put("users", self.users, pick(users), user if chance() < 0.9 else None)
        else:
            order = {"user_id": pick(users) if chance() < 0.95 else None, "value": pick(500)}
            self._put(
                "orders", self.orders, pick(self._size // 3), order if chance() < 0.9 else None
            )

    def _put(self, topic, table, key, value):
        table.pop(key, None)
        if value:
            table[key] = value
        self._producer.produce(self._topics[topic], value and json.dumps(value), key.to_bytes(4))

    def _report_usage(self):
        row = 1_700_000_000 + len(self.usage), f"s{self._random.randrange(50)}", 0.5
        message = json.dumps(dict(zip(("ts", "service", "cpu"), row, strict=True)))
        if self._random.random() < 0.001:
            self.damaged += 1
            message = message[:-9]
        else:
            self.usage.append(row)
        self._producer.produce(self._topics["usage"], message)


@pytest.mark.parametrize(
    ("size", "kills"), [(30_000, 2), pytest.param(1_000_000, 7, marks=pytest.mark.soak)]
)
def test_every_table_equals_a_plain_recomputation(kafka, unique, tmp_path, size, kills):
    topics = {name: unique(name) for name in ("orders", "users", "enriched", "usage", "calls")}
    settings = {
        "bootstrap.servers": kafka,
        "ksql.service.id": unique("service"),
        "workers": 2,
        "stream_flush_interval_ms": 500,
    }
    traffic, patience = Traffic(kafka, topics, size), 120 + size / 2000
    with Node(tmp_path, settings) as node:
        node.sql(SHOP.format(brokers=kafka, group=unique("group"), **topics))

        def progress():
            [row] = node.sql("SELECT (SELECT sum(value) FROM sales), count() FROM ops.usage")
            return row

        for _ in range(kills):
            before = progress()
            traffic.send(size // (kills + 1))
            # Both pipelines are then at work on this round's records.
            eventually(lambda was=before: all(map(int.__ne__, progress(), was)), patience)
            traffic.send(2000)
            node.kill()
            node.start()
        traffic.send(size // (kills + 1))

        def agrees(query, expected):
            eventually_equal(
                lambda: sorted(map(tuple, node.sql(query))) == expected, True, patience
            )

        agrees("SELECT count() FROM ops.usage", [(len(traffic.usage),)])
        agrees("SELECT * FROM calls", sorted(Counter(row[1] for row in traffic.usage).items()))
        agrees("SELECT * FROM sales", traffic.sales())
        agrees("SELECT * FROM enriched", traffic.sales())
        agrees("SELECT * FROM ops.usage", traffic.usage)
        letters = (
            "SELECT count(), uniqExact(partition, offset) FROM system.dead_letters GROUP BY source"
        )
        agrees(letters, [(traffic.damaged, traffic.damaged)] * 2)
