"""What only Kafka has: open transactions, options, and brokers that are away."""

from contextlib import closing

import pytest

from tailrace.errors import ConfigError, Unavailable
from tailrace.log import open_brokers
from tailrace.log.kafka import log as kafka_log
from tests.support.servers import free_ports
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
