"""What the engine does for the topics that it makes and writes, on a broker that is quick to act."""

import time

import pytest

from tailrace.log import partitions_of
from tests.support import topics
from tests.support.engine import open_client
from tests.support.servers import Server
from tests.support.waiting import eventually, eventually_equal

HASTY = """
log.retention.check.interval.ms=200
log.initial.task.delay.ms=0
transactional.id.expiration.ms=1000
transaction.remove.expired.transaction.cleanup.interval.ms=200
"""
DAY = 86_400_000
OLD = 1_680_000_000_000


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    broker = Server("kafka", tmp_path_factory.mktemp("broker"))
    (broker.folder / "extra.properties").write_text(HASTY)
    settings = {"bootstrap.servers": broker.address, "ksql.streams.auto.offset.reset": "earliest"}
    try:
        broker.start()
        with open_client(tmp_path_factory.mktemp("node"), settings) as client:
            yield client
    finally:
        broker.stop()


def declare(client, what, topic, more=""):
    return client.sql(f"CREATE {what} WITH (KAFKA_TOPIC='{topic}', FORMAT='JSON'{more});")


def test_retention_counts_from_the_writing_and_messages_keep_the_events_times(node):
    log, retention = node.engine.log, node.engine.retention
    declare(
        node, "STREAM events (id INT KEY, at BIGINT)", "events", ", PARTITIONS=1, TIMESTAMP='at'"
    )
    node.sql(f"""CREATE STREAM copy WITH (RETENTION_MS={2 * DAY}) AS SELECT * FROM events;
        CREATE TABLE visits AS SELECT id, COUNT(*) AS n FROM events WINDOW SESSION (1 MINUTE) GROUP BY id;
        INSERT INTO events (ROWTIME, id, at) VALUES ({OLD}, 1, {OLD});""")

    def times():
        return [[r.timestamp for r in topics.read(log, t)] for t in ("events", "COPY", "VISITS")]

    eventually_equal(times, [[OLD]] * 3)
    # The broker deletes the same message from a topic that is not ours.
    others = partitions_of(log.create_topic("others", 1))
    topics.write(log, "others", [b"{}"], timestamps=[OLD])
    eventually(lambda: any(log.starts(others).values()))
    now = int(time.time() * 1000)
    for days, kept in ((0, [1, 1, 1]), (1, [1, 1, 1]), (3, [1, 0, 1]), (8, [0, 0, 0])):
        retention.purge(now + days * DAY)
        assert times() == [[OLD] * count for count in kept]
    assert [log.retention_ms(name) for name in ("events", "COPY")] == [None, 2 * DAY]


def test_a_table_keeps_the_records_of_our_topic_and_warns_of_anothers(node):
    engine = node.engine
    engine.produce("ours", [b'{"n":1}'], [b"1"], node.session)
    engine.retention.purge()
    assert declare(node, "TABLE ours (id INT PRIMARY KEY, n INT)", "ours") == "Table created"
    eventually(lambda: engine.log.retention_ms("ours") == -1)
    engine.retention.purge(int(time.time() * 1000) + 9 * DAY)
    assert node.sql("SELECT * FROM ours") == [(1, 1)]

    engine.log.create_topic("theirs", 1)
    message = declare(node, "TABLE theirs (id INT PRIMARY KEY, n INT)", "theirs")
    assert "deletes records after 168 hours" in message
    assert engine.log.retention_ms("theirs") is None


def test_an_insert_works_after_its_transactional_id_has_expired(node):
    declare(node, "STREAM idle (n INT)", "idle", ", PARTITIONS=1")
    node.sql("INSERT INTO idle VALUES (1)")
    time.sleep(2.5)
    node.sql("INSERT INTO idle VALUES (2)")
    eventually_equal(lambda: node.sql("SELECT * FROM idle"), [(1,), (2,)])


def test_messages_are_produced_in_batches_that_fit_the_topic(node):
    node.engine.log.create_topic("small", 1, config={"max.message.bytes": "2000"})
    values = [b"%d" % 7**n for n in range(300)]
    node.engine.produce("small", values, None, node.session)
    eventually_equal(lambda: topics.values(node.engine.log, "small"), values)
