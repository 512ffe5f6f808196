"""A Kafka pipeline as ClickHouse's users write it."""

from tests.support.doors import create_stream, node
from tests.support.waiting import eventually_equal

__all__ = ["node"]


def test_three_arguments_a_view_through_with_and_the_list_of_consumers(node, unique):
    topic = create_stream(node, unique())
    node.sql(
        f"""CREATE TABLE {topic}_k (id Nullable(Int32)) ENGINE = Kafka('', '{topic}', '{topic}')
        SETTINGS kafka_format = 'JSONEachRow', kafka_commit_on_select = 1,
                 kafka_consumer_reschedule_ms = 100, kafka_flush_interval_ms = 10;
        CREATE TABLE {topic}_t (n Int32) ENGINE = HaUniqueMergeTree(n % 2) PARTITION BY n % 2 UNIQUE KEY n;
        CREATE MATERIALIZED VIEW {topic}_v TO {topic}_t AS
        WITH 10 AS factor, {topic}_k AS (SELECT id FROM {topic}_k WHERE id > 1),
             scaled AS (SELECT id * 10 AS n FROM {topic}_k)
        SELECT scaled.n + factor AS n FROM scaled;
        INSERT INTO {topic}_k VALUES (1), (2);"""
    )
    eventually_equal(lambda: node.sql(f"SELECT n FROM {topic}_t"), [(30,)])
    consumers = f"""SELECT assignments.topic, assignments.partition_id, exceptions.text,
        num_messages_read FROM system.kafka_consumers WHERE table = '{topic}_k'"""
    eventually_equal(lambda: node.sql(consumers), [([topic], [0], [], 2)])
