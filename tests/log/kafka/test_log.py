"""What only Kafka has: open transactions, options, and brokers that are away."""

import threading
from contextlib import closing

import pytest

from tailrace.errors import ConfigError, Unavailable
from tailrace.log import Committed, open_brokers, partitions_of
from tailrace.log.kafka import log as kafka_log
from tailrace.log.kafka.consumer import topic_partitions
from tests.support.servers import Server, free_ports
from tests.support.topics import read, write
from tests.support.waiting import eventually_equal


@pytest.fixture
def log(kafka):
    with closing(open_brokers(kafka)) as opened:
        yield opened


def test_an_open_transaction_holds_the_stable_end_back(log, topic, only, unique, keep):
    producer = keep(log.producer(unique()))
    producer.begin()
    producer.send(topic, [b"open"])
    producer.flush()
    write(log, topic, [b"hidden"])
    assert (log.ends([only]), log.ends([only], uncommitted=True)) == ({only: 0}, {only: 2})
    consumer = keep(log.consumer())
    consumer.assign({only: 0})
    eventually_equal(lambda: consumer.poll(1, 0.1).values() or consumer.known_ends(), {only: 0})


def test_committed_offsets_wait_for_a_pending_transaction(log, only, unique, keep):
    group = unique()
    consumer, producer = keep(log.consumer(group)), keep(log.producer(unique()))
    consumer.commit({only: 1})
    producer.begin()
    pending = topic_partitions({only: 2})
    producer._client.send_offsets_to_transaction(pending, consumer.generation())
    later = threading.Timer(0.5, producer.commit)
    later.start()
    assert log.committed(group, [only]) == {only: Committed(2)}
    later.join()


def test_a_broker_that_has_no_coordinator_yet_is_waited_for(tmp_path):
    with Server("kafka", tmp_path) as broker, closing(open_brokers(broker.address)) as fresh:
        assert fresh.committed("group", partitions_of(fresh.create_topic("t", 1))) == {}


def test_the_epoch_is_not_taken_for_now(log, topic):
    write(log, topic, [b"a", b"b"], timestamps=[0, 2])
    assert [record.timestamp for record in read(log, topic)] == [1, 2]


def test_an_unknown_option_is_refused_by_name(log):
    with pytest.raises(ConfigError, match=r"fetch\.everything"):
        log.consumer(options={"fetch.everything": "true"})


def test_brokers_that_are_away_are_named(monkeypatch):
    monkeypatch.setattr(kafka_log, "REQUEST_SECONDS", 0.3)
    address = f"127.0.0.1:{free_ports(1)}"
    with closing(open_brokers(address)) as log, pytest.raises(Unavailable, match=address):
        log.topic("t")
